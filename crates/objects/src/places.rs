//! Turns the locations that a user typed into stores, and decides which name each item gets in the target.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::TryStreamExt;
use store::{
    Address, Cloud, Context, Error, ErrorKind, Location, Position, Result, Store,
    azure::Azure,
    cloud,
    gcs::Gcs,
    local::{self, Local},
    s3::{self, S3},
    sftp::{self, Sftp},
};

use crate::Origin;

/// How to reach one side.
#[derive(Clone, Default)]
pub struct Access {
    pub context: Context,
    /// Its endpoint, profile and anonymity hold for the other clouds too.
    pub s3: s3::Config,
    pub ssh: sftp::Config,
    pub follow_links: bool,
    /// Whether a local folder is on a spinning disk, if the system is not to be asked.
    pub is_spinning: Option<bool>,
}

impl Access {
    /// The store whose root is the folder or prefix at `location`.
    pub async fn open(&self, location: &Location) -> Result<Arc<dyn Store>> {
        match location {
            Location::Local(path) => Ok(Arc::new(Local::open(path, self.follow_links, &self.context)?)),
            Location::Bucket { cloud, bucket, key } => {
                let prefix = if key.is_empty() || key.ends_with('/') { key.clone() } else { format!("{key}/") };
                Ok(match cloud {
                    Cloud::S3 => Arc::new(S3::open(bucket, &prefix, &self.s3, &self.context).await?),
                    Cloud::Google => Arc::new(Gcs::open(bucket, &prefix, &self.for_other_clouds()?, &self.context)?),
                    Cloud::Azure => Arc::new(Azure::open(bucket, &prefix, &self.for_other_clouds()?, &self.context)?),
                })
            }
            Location::Sftp { server, path } => {
                Ok(Arc::new(Sftp::open(server, path, &self.ssh, self.follow_links, &self.context).await?))
            }
            Location::Web(_) | Location::Stream => {
                Err(Error::usage(format!("{location} can only be read from")).hint("name a folder or a bucket"))
            }
        }
    }

    fn for_other_clouds(&self) -> Result<cloud::Settings> {
        let s3::Config { endpoint, profile, anonymous, encryption, .. } = self.s3.clone();
        match encryption {
            s3::Encryption::BucketDefault => Ok(cloud::Settings { endpoint, profile, anonymous }),
            _ => {
                Err(Error::usage("the options for encryption are for S3 only").hint("set a default key on the bucket"))
            }
        }
    }

    /// Whether `location` is one item, and if so the store that holds it and its key there.
    pub async fn open_single(&self, location: &Location) -> Result<Option<(Arc<dyn Store>, String)>> {
        let Some((parent, name)) = split_name(location)? else { return Ok(None) };
        if let Location::Local(path) = location {
            let metadata = std::fs::metadata(path).map_err(|error| Error::from(error).at(path.display()))?;
            // A link that the user names is followed, as `cp` does.
            let access = Self { follow_links: true, ..self.clone() };
            return if metadata.is_dir() { Ok(None) } else { Ok(Some((access.open(&parent).await?, name))) };
        }
        if let Location::Sftp { .. } = location {
            let store = Self { follow_links: true, ..self.clone() }.open(&parent).await?;
            let is_file = store.stat(&name).await?.is_some_and(|info| info.entry.obstacle.is_none());
            return Ok(is_file.then_some((store, name)));
        }
        let store = self.open(&parent).await?;
        let look = async {
            let Some(info) = store.stat(&name).await? else { return Ok(None) };
            let beneath = store
                .beneath(&format!("{name}/"))
                .list(Position::Start)
                .try_any(|page| async move { !page.entries.is_empty() });
            let is_prefix =
                beneath.await.or_else(|error| if error.is(ErrorKind::Denied) { Ok(false) } else { Err(error) })?;
            match (is_prefix, info.entry.size) {
                (false, _) => Ok(Some((store, name))),
                // Some tools mark a folder with an empty object of its name.
                (true, Some(0)) => Ok(None),
                (true, _) => Err(Error::usage("both an object and a prefix have this name").hint(format!(
                    "add a slash for the prefix; for the object, name {parent} with --include /{name} --exclude /{name}/"
                ))),
            }
        };
        match look.await {
            // A policy may allow `a/` and not `a`.
            Err(error) if error.is(ErrorKind::Denied) => Ok(None),
            single => single.map_err(|error| error.at(location)),
        }
    }
}

/// The parent and the last name, unless the location is spelled as a folder.
pub fn split_name(location: &Location) -> Result<Option<(Location, String)>> {
    Ok(match location {
        Location::Local(path) => {
            let spelled = path.as_os_str().as_encoded_bytes();
            let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
            let name = name.to_str().ok_or_else(|| Error::usage("the name is not UTF-8").at(path.display()))?;
            let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
            (!spelled.ends_with(b"/") && !spelled.ends_with(b"/."))
                .then(|| (Location::Local(parent.into()), name.into()))
        }
        _ => {
            let mut parent = location.clone();
            let name = parent.remote_path().map(|path| path.split_off(path.rfind('/').map_or(0, |slash| slash + 1)));
            name.filter(|name| !name.is_empty()).map(|name| (parent, name))
        }
    })
}

pub(crate) fn describe(address: &Address) -> String {
    if address.service.is_empty() { address.root.clone() } else { format!("{} at {}", address.root, address.service) }
}

/// The sources and the target of a job.
#[derive(Clone)]
pub struct Places {
    pub(crate) origins: Vec<Origin>,
    pub(crate) target: Arc<dyn Store>,
    /// The prefixes of the target at which sources lie. Nothing is written there.
    pub(crate) sources_in_target: Vec<String>,
    /// The storage class of everything that goes here, if this is a replica that has one.
    pub class: Option<String>,
    job_folder: Option<Address>,
}

impl Places {
    /// Whether writing files can be what limits a copy. From an SFTP server it never is.
    pub fn writes_files_quickly(&self) -> bool {
        self.is_on_disk() && self.origins.iter().all(|origin| origin.source.nature() != store::Nature::Server)
    }

    /// The roots of the sources that lie on a disk.
    pub fn source_folders(&self) -> impl Iterator<Item = PathBuf> {
        let stored = self.origins.iter().filter(|origin| origin.source.nature() != store::Nature::Web);
        stored.map(|origin| PathBuf::from(origin.source.address().root)).filter(|root| root.is_absolute())
    }

    pub fn target_folder(&self) -> Option<PathBuf> {
        self.is_on_disk().then(|| self.target.address().root.into())
    }

    pub(crate) fn is_on_disk(&self) -> bool {
        self.target.nature() == store::Nature::Disk
    }

    pub(crate) fn is_bucket(&self) -> bool {
        self.target.nature() == store::Nature::Bucket
    }

    /// With several sources each keeps its own name, unless `merge` is set.
    pub async fn new(sources: Vec<Origin>, target: &Location, access: &Access, merge: bool) -> Result<Self> {
        let several = sources.len() > 1;
        let mut origins: Vec<Origin> = Vec::new();
        for mut origin in sources {
            if several && !merge && origin.names.is_none() && !origin.own_name().is_empty() {
                origin.prefix = format!("{}/", origin.own_name());
            }
            // Files of one folder, as a shell's `*` gives them, share a store and their batches.
            match origins
                .iter_mut()
                .find(|earlier| earlier.label == origin.label && earlier.names.is_some() == origin.names.is_some())
            {
                Some(earlier) => {
                    earlier.names.iter_mut().for_each(|names| names.extend(origin.names.take().unwrap_or_default()))
                }
                None => origins.push(origin),
            }
        }
        for names in origins.iter_mut().filter_map(|origin| origin.names.as_mut()) {
            names.sort();
            names.dedup();
        }
        let is_folder = match (target, split_name(target)?) {
            (Location::Local(path), _) => path.is_dir(),
            (Location::Sftp { .. }, Some((parent, name))) if origins.iter().any(|origin| origin.names.is_some()) => {
                access
                    .open(&parent)
                    .await?
                    .stat(&format!("{name}/"))
                    .await?
                    .is_some_and(|info| info.entry.obstacle.is_none())
            }
            _ => false,
        };
        let mut root = target.clone();
        match (&mut origins[..], split_name(target)?.filter(|_| !is_folder)) {
            ([origin], Some((parent, name))) if !several && origin.names.is_some() && !origin.is_contained => {
                (root, origin.rename) = (parent, Some(name))
            }
            ([origin], None) if origin.is_nameless() && !origin.is_contained => {
                return Err(Error::usage("the source has no name of its own")
                    .hint(format!("name the target in full, not only {target}")));
            }
            _ if matches!(target, Location::Local(path) if path.exists() && !is_folder) => {
                return Err(Error::usage(format!("{target} is a file, and the source needs a folder")));
            }
            _ => {}
        }
        Ok(Self {
            origins,
            target: access.open(&root).await?,
            sources_in_target: Vec::new(),
            class: None,
            job_folder: None,
        })
    }

    /// The sources and the target, spelled one way and with no secrets.
    pub fn describe(&self) -> (Vec<String>, String) {
        let mut target = self.target.address();
        target.root.extend(self.origins.first().and_then(|origin| origin.rename.as_deref()));
        (self.origins.iter().flat_map(Origin::describe).collect(), describe(&target))
    }

    /// A replica's receipts stand beside the target's, under the same keys.
    pub(crate) fn label_as_replica(&mut self) {
        let target = self.describe().1;
        self.origins.iter_mut().for_each(|origin| origin.label = format!("{} -> {target}", origin.label));
    }

    pub(crate) fn wave(&self) -> Option<u32> {
        Some(self.origins.first()?.planned.as_ref()?.wave)
    }

    /// An earlier run may have emptied the sources, which is then no sign of a typing error.
    pub fn expect_emptied_sources(&mut self) {
        self.origins.iter_mut().for_each(|origin| origin.may_be_empty = true);
    }

    pub fn refuse_misfits_of_pack(&self, is_encrypted: bool) -> Result<()> {
        let holds_job = self.job_folder.as_ref().is_some_and(|folder| folder.beneath(&self.target.address()).is_some());
        if is_encrypted && holds_job {
            return Err(Error::usage(
                "the job's receipts name every member, and would travel with the encrypted volumes",
            )
            .hint("give --job a folder outside the target"));
        }
        let clash = self
            .origins
            .iter()
            .enumerate()
            .find(|(index, origin)| self.origins[..*index].iter().any(|earlier| origin.may_collide_with(earlier)));
        match clash {
            Some((_, origin)) => Err(Error::usage("its members would have the same names as an earlier source's")
                .at(&origin.label)
                .hint("pack it into a folder of its own")),
            None => Ok(()),
        }
    }

    /// For a list that has been read anew.
    pub fn replace_source(&mut self, origin: Origin) {
        self.origins = vec![origin];
    }

    /// The places for what is about to be replaced or deleted in the target.
    pub async fn backup(&self, location: &Location, access: &Access) -> Result<Self> {
        let mut places = Self::new(self.origins.clone(), location, access, false).await?;
        places.origins.push(Origin::in_store(self.target.clone(), None));
        if places.refuse_overlap().is_err() || !places.sources_in_target.is_empty() {
            return Err(Error::usage("--backup-dir must lie apart from both the source and the target"));
        }
        places.origins.drain(..self.origins.len());
        Ok(places)
    }

    /// Which way the bytes cross the network.
    pub fn direction(sources: &[Location], is_list: bool, target: &Location) -> job::pace::Direction {
        let is_near = |location: &Location| matches!(location, Location::Local(_) | Location::Stream);
        match (!is_list && sources.iter().all(is_near), is_near(target)) {
            (true, false) => job::pace::Direction::Up,
            (false, true) => job::pace::Direction::Down,
            _ => job::pace::Direction::Both,
        }
    }

    /// Keeps a job whose folder lies in its source from copying its own journal.
    pub fn set_job_folder(&mut self, folder: Address) -> Result<()> {
        let mut roots =
            self.origins.iter().filter(|origin| origin.names.is_none()).map(|origin| origin.source.address());
        if self.target.address().beneath(&folder).is_some() || roots.any(|root| root.beneath(&folder).is_some()) {
            return Err(
                Error::usage("the job's folder holds the source or the target").hint("give --job a folder of its own")
            );
        }
        self.job_folder = Some(folder);
        Ok(())
    }

    pub(crate) fn job_files(&self, origin: &Origin, in_target: bool) -> Option<String> {
        let mut side = if in_target { self.target.address() } else { origin.source.address() };
        side.root.extend(in_target.then_some(origin.prefix.as_str()));
        self.job_folder.as_ref()?.beneath(&side).filter(|folder| !folder.is_empty()).map(String::from)
    }
}

/// The canonical spelling of a local path, which names a list in a job.
pub(crate) fn canonical(path: &Path) -> String {
    local::resolve(path).unwrap_or_else(|_| path.into()).display().to_string()
}

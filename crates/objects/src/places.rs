//! Turns the locations that a user typed into stores, and decides which name each item gets in the target.

use std::{path::Path, sync::Arc};

use futures_util::TryStreamExt;
use job::Receipt;
use store::{
    Address, Context, Entry, Error, ErrorKind, Location, Obstacle, Position, Result, Source, Store,
    local::{self, Local},
    s3::{self, S3},
    stream::StreamSource,
};
use tokio::sync::OnceCell;

use crate::{UrlList, record::Record};

/// How to reach one side.
#[derive(Clone, Default)]
pub struct Access {
    pub context: Context,
    pub s3: s3::Config,
    pub follow_links: bool,
}

impl Access {
    /// The store whose root is the folder or prefix at `location`.
    pub async fn open(&self, location: &Location) -> Result<Arc<dyn Store>> {
        match location {
            Location::Local(path) => Ok(Arc::new(Local::open(path, self.follow_links, &self.context)?)),
            Location::S3 { bucket, key } => {
                let prefix = if key.is_empty() || key.ends_with('/') { key.clone() } else { format!("{key}/") };
                Ok(Arc::new(S3::open(bucket, &prefix, &self.s3, &self.context).await?))
            }
            Location::Web(_) | Location::Stream => {
                Err(Error::usage(format!("{location} can only be read from")).hint("name a folder or a bucket"))
            }
        }
    }

    /// Whether `location` is one item, and if so the store that holds it and its key there.
    async fn open_single(&self, location: &Location) -> Result<Option<(Arc<dyn Store>, String)>> {
        let Some((parent, name)) = split_name(location)? else { return Ok(None) };
        if let Location::Local(path) = location {
            let metadata = std::fs::metadata(path).map_err(|error| Error::from(error).at(path.display()))?;
            // A link that the user names is followed, as `cp` does.
            let access = Self { follow_links: true, ..self.clone() };
            return if metadata.is_dir() { Ok(None) } else { Ok(Some((access.open(&parent).await?, name))) };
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
fn split_name(location: &Location) -> Result<Option<(Location, String)>> {
    Ok(match location {
        Location::Local(path) => {
            let spelled = path.as_os_str().as_encoded_bytes();
            let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
            let name = name.to_str().ok_or_else(|| Error::usage("the name is not UTF-8").at(path.display()))?;
            let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
            (!spelled.ends_with(b"/") && !spelled.ends_with(b"/."))
                .then(|| (Location::Local(parent.into()), name.into()))
        }
        Location::S3 { bucket, key } => {
            let (parent, name) = key.split_at(key.rfind('/').map_or(0, |slash| slash + 1));
            (!name.is_empty()).then(|| (Location::S3 { bucket: bucket.clone(), key: parent.into() }, name.into()))
        }
        Location::Web(_) | Location::Stream => None,
    })
}

pub(crate) fn describe(address: &Address) -> String {
    if address.service.is_empty() { address.root.clone() } else { format!("{} at {}", address.root, address.service) }
}

/// One source of items.
pub struct Origin {
    pub(crate) source: Arc<dyn Source>,
    /// Names it in receipts.
    pub(crate) label: String,
    /// The items to take, in order, if not all.
    pub(crate) names: Option<Vec<String>>,
    /// Goes before each key in the target.
    pub(crate) prefix: String,
    /// Takes the place of the only item's key in the target.
    rename: Option<String>,
    /// Whether the target has an object in the way of the folder that these items go to.
    pub(crate) lies_under_a_file: OnceCell<bool>,
}

impl Origin {
    fn new(source: Arc<dyn Source>, names: Option<Vec<String>>) -> Self {
        Self {
            label: describe(&source.address()),
            source,
            names,
            prefix: String::new(),
            rename: None,
            lies_under_a_file: OnceCell::new(),
        }
    }

    /// A folder, a prefix, or one file or object.
    pub async fn open(location: &Location, access: &Access) -> Result<Self> {
        if let Some((store, name)) = access.open_single(location).await? {
            if let Location::Local(_) = location
                && let Some(Obstacle::NotData(what)) = store.stat(&name).await?.and_then(|info| info.entry.obstacle)
            {
                return Err(Error::usage(format!("{location} is {what}"))
                    .hint("to copy a stream, pass it on standard input and name `-`"));
            }
            return Ok(Self::new(store, Some(vec![name])));
        }
        if let Location::Local(path) = location {
            std::fs::read_dir(path).map_err(|error| Error::from(error).at(path.display()))?;
        }
        Ok(Self::new(access.open(location).await?, None))
    }

    pub fn list(list: UrlList) -> Self {
        let names = list.only_key().map(|key| vec![key.into()]);
        Self::new(Arc::new(list), names)
    }

    /// Standard input, or the output of `command`. `expected` holds what the user says of its size and checksums.
    pub fn stream(command: Option<String>, expected: Entry) -> Self {
        let key = String::from("-");
        Self::new(Arc::new(StreamSource::new(command, Entry { key: key.clone(), ..expected })), Some(vec![key]))
    }

    pub(crate) fn only_key(&self) -> Option<&str> {
        self.names.as_deref().and_then(|names| if let [name] = names { Some(name.as_str()) } else { None })
    }

    pub(crate) fn target_key(&self, key: &str) -> String {
        self.rename.clone().unwrap_or_else(|| [&self.prefix, key].concat())
    }

    /// The key in this source that would get `target_key`, if any could.
    pub(crate) fn source_key<'a>(&self, target_key: &'a str) -> Option<&'a str> {
        let key = target_key.strip_prefix(&self.prefix)?;
        self.names
            .as_ref()
            .is_none_or(|names| names.binary_search_by(|name| name.as_str().cmp(key)).is_ok())
            .then_some(key)
    }

    pub(crate) fn may_collide_with(&self, other: &Self) -> bool {
        match (&self.names, &other.names) {
            (Some(names), _) => names.iter().any(|name| other.source_key(name).is_some()),
            (None, Some(_)) => other.may_collide_with(self),
            (None, None) => self.prefix == other.prefix,
        }
    }

    pub(crate) fn receipt(&self, record: Record, key: &str) -> Receipt {
        let target_key = self.target_key(key);
        let list = (&*self.source as &dyn std::any::Any).downcast_ref::<UrlList>();
        let source_key =
            list.map_or_else(|| if target_key == key { String::new() } else { key.into() }, |list| list.shown_url(key));
        record.into_receipt(target_key, &self.label, source_key)
    }

    fn describe(&self) -> Vec<String> {
        let address = self.source.address();
        match &self.names {
            Some(names) if address.root.ends_with('/') => names
                .iter()
                .map(|name| describe(&Address { root: format!("{}{name}", address.root), ..address.clone() }))
                .collect(),
            _ => vec![self.label.clone()],
        }
    }

    /// The name that a folder keeps among several sources.
    fn own_name(&self) -> String {
        self.source.address().root.trim_end_matches('/').rsplit('/').next().unwrap_or_default().into()
    }
}

/// The sources and the target of a job.
pub struct Places {
    pub(crate) origins: Vec<Origin>,
    pub(crate) target: Arc<dyn Store>,
    /// The prefixes of the target at which sources lie. Nothing is written there.
    pub(crate) sources_in_target: Vec<String>,
    job_folder: Option<Address>,
}

impl Places {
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
        let is_local_folder = matches!(target, Location::Local(path) if path.is_dir());
        let mut root = target.clone();
        match (&mut origins[..], split_name(target)?.filter(|_| !is_local_folder)) {
            ([origin], Some((parent, name))) if !several && origin.names.is_some() => {
                (root, origin.rename) = (parent, Some(name))
            }
            ([origin], None)
                if origin.source.nature() == store::Nature::Stream
                    || origin.only_key() == Some(crate::list::NAMELESS) =>
            {
                return Err(Error::usage("the source has no name of its own")
                    .hint(format!("name the target in full, not only {target}")));
            }
            _ if matches!(target, Location::Local(path) if path.exists() && !is_local_folder) => {
                return Err(Error::usage(format!("{target} is a file, and the source needs a folder")));
            }
            _ => {}
        }
        Ok(Self { origins, target: access.open(&root).await?, sources_in_target: Vec::new(), job_folder: None })
    }

    /// The sources and the target, spelled one way and with no secrets.
    pub fn describe(&self) -> (Vec<String>, String) {
        let mut target = self.target.address();
        target.root.extend(self.origins.first().and_then(|origin| origin.rename.as_deref()));
        (self.origins.iter().flat_map(Origin::describe).collect(), describe(&target))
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

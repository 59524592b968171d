use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{
    FutureExt, StreamExt, TryFutureExt, TryStreamExt,
    stream::{self, BoxStream},
};
use rustix::fs::FileType;

use super::{
    Sftp,
    channel::Channel,
    file::{File, READ},
    wire::{Attrs, Op},
};
use crate::{
    content::changed,
    local::{FOLDER_VERSION, Name, not_data, split_or_root},
    *,
};

const PAGE_ENTRIES: usize = 1000;
const MAX_NAMES_IN_A_FOLDER: usize = 5_000_000;
const FOLDERS_AHEAD: usize = 8;

pub(super) fn entry_of(key: String, attrs: Attrs) -> Entry {
    let (size, version, obstacle) = match attrs.kind() {
        // Some servers give no mode at all.
        FileType::RegularFile | FileType::Unknown => (attrs.size, attrs.version(), None),
        FileType::Directory if key.ends_with('/') => (0, FOLDER_VERSION.into(), None),
        kind => (0, String::new(), Some(not_data(kind))),
    };
    let modified = attrs.modified.map(|seconds| Time { seconds: seconds.into(), nanos: 0 });
    Entry { key, size: Some(size), modified, version, volume: Some(0), obstacle, ..Entry::default() }
}

fn info_of(key: &str, attrs: Attrs) -> Info {
    let entry = entry_of(key.into(), attrs);
    let attributes = Attributes {
        modified: entry.modified,
        mode: Some(attrs.mode & 0o777).filter(|&mode| mode != 0),
        ..Attributes::default()
    };
    Info { entry, attributes, has_tags: Some(false), ranged: true, ..Info::default() }
}

#[async_trait]
impl Source for Sftp {
    fn nature(&self) -> Nature {
        Nature::Server
    }

    fn address(&self) -> Address {
        Address { service: String::new(), root: format!("sftp://{}{}", self.pool.server, self.root) }
    }

    fn list(&self, from: Position) -> PageStream {
        self.pages(cloud::start_and_token(&from).0.into(), Depth::All)
    }

    fn list_level(&self) -> PageStream {
        self.pages("".into(), Depth::One)
    }

    async fn stat(&self, key: &str) -> Result<Option<Info>> {
        let Ok((folder, _)) = split_or_root(key) else { return Ok(None) };
        let look = |channel: Arc<Channel>| async move {
            self.enter(&channel, folder, false).await?;
            let path = &self.path(key);
            match channel.attrs(if key.is_empty() { Op::Stat } else { Op::Lstat }, path).await? {
                link if link.kind().is_symlink() && self.follow_links => {
                    Ok(found(channel.attrs(Op::Stat, path).await)?
                        .filter(|attrs| attrs.kind().is_file())
                        .unwrap_or(link))
                }
                attrs => Ok(attrs),
            }
        };
        Ok(found(self.pool.run(look).await)?.map(|attrs| info_of(key, attrs)))
    }

    async fn read(&self, key: &str, options: ReadOptions<'_>) -> Result<Download> {
        // Opening a named pipe would hang the whole session, so it is looked at first.
        let info = self.stat(key).await?.ok_or_else(|| Error::new(ErrorKind::NotFound, "no such file"))?;
        if let Some(Obstacle::NotData(what)) = &info.entry.obstacle {
            return Err(Error::failed(format!("it is {what}")));
        }
        let (size, version) = (info.entry.size.unwrap_or_default(), info.entry.version.clone());
        let range = options.range.unwrap_or(0..size);
        if options.version.is_some_and(|pinned| pinned != version) || range.end > size {
            return Err(changed());
        }
        if key.ends_with('/') {
            return Ok(Download { info, body: stream::empty().boxed() });
        }
        // Times are whole seconds, so until this one has passed a change could go unseen.
        if info.entry.modified.is_some_and(|time| (0..2).contains(&(jiff::Timestamp::now().as_second() - time.seconds)))
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let path = &self.path(key);
        let file =
            Arc::new(self.pool.run(|channel| File::open(channel, path, READ, None)).await.map_err(Error::unreadable)?);
        // The last chunk is withheld unless the file is unchanged, so that no one downstream can commit a mixture.
        let (chunks, left) = (file.clone().read(range.clone()), range.end - range.start);
        let body = stream::try_unfold((chunks, left, file, version), |(mut chunks, left, file, version)| async move {
            let Some(chunk) = chunks.try_next().await? else { return Ok(None) };
            let left = left - chunk.len() as u64;
            if left == 0 && file.channel.attrs(Op::Fstat, &file.handle).await?.version() != version {
                return Err(changed());
            }
            Ok(Some((chunk, (chunks, left, file, version))))
        });
        Ok(Download { info, body: body.boxed() })
    }
}

impl Sftp {
    fn pages(&self, after: Arc<str>, depth: Depth) -> PageStream {
        let store = self.clone();
        let entries = async move {
            let names = found(store.read_folder("").await)?.unwrap_or_default();
            Ok::<_, Error>(store.walk(String::new(), names, after, depth))
        };
        let page =
            |entries: Vec<Entry>| Page { next: entries.last().map(|last| Position::After(last.key.clone())), entries };
        let pages = entries.try_flatten_stream().try_chunks(PAGE_ENTRIES).map_ok(page).map_err(|error| error.1);
        pages.chain(stream::iter([Ok(Page::default())])).boxed()
    }

    /// In the byte order of their keys.
    async fn read_folder(&self, folder: &str) -> Result<Vec<(Name, Attrs)>> {
        let read = |channel: Arc<Channel>| async move {
            let open = File { handle: channel.ask(Op::OpenFolder, &self.path(folder)).await?.bytes()?, channel };
            let mut names = Vec::new();
            while let reply = open.channel.ask(Op::ReadFolder, &open.handle).await?
                && !reply.is_empty()
            {
                // A name with a slash could lead anywhere.
                let listed = reply
                    .names()?
                    .into_iter()
                    .filter(|(name, _)| !matches!(&name[..], b"" | b"." | b"..") && !name.contains(&b'/'));
                names.extend(listed.map(|(name, attrs)| (Name::new(&name, attrs.is_folder()), attrs)));
                if names.len() > MAX_NAMES_IN_A_FOLDER {
                    return Err(Error::failed(format!("it has more than {MAX_NAMES_IN_A_FOLDER} names")));
                }
            }
            names.sort_unstable_by(|a, b| a.0.text.cmp(&b.0.text));
            Ok(names)
        };
        self.pool.run(read).await
    }

    fn walk(
        self,
        folder: String,
        names: Vec<(Name, Attrs)>,
        after: Arc<str>,
        depth: Depth,
    ) -> BoxStream<'static, Result<Entry>> {
        let visit = move |(name, attrs): (Name, Attrs)| {
            self.clone().visit([&folder, &*name.text].concat(), name, attrs, after.clone(), depth).boxed()
        };
        stream::iter(names).map(visit).buffered(FOLDERS_AHEAD).try_flatten().boxed()
    }

    async fn visit(
        self,
        key: String,
        name: Name,
        attrs: Attrs,
        after: Arc<str>,
        depth: Depth,
    ) -> Result<BoxStream<'static, Result<Entry>>> {
        let blocked = |obstacle| Entry { key: key.clone(), obstacle: Some(obstacle), ..Entry::default() };
        let entry = match name.obstacle() {
            _ if *key <= *after && !(attrs.is_folder() && after.starts_with(&key)) => None,
            Some(obstacle) => Some(blocked(obstacle)),
            None if attrs.is_folder() && depth == Depth::All => match self.read_folder(&key).await {
                Ok(names) if names.is_empty() => Some(entry_of(key, attrs)),
                Ok(names) => return Ok(self.walk(key, names, after, depth)),
                Err(error) if matches!(error.kind(), ErrorKind::Transient | ErrorKind::Halt) => return Err(error),
                Err(error) => Some(blocked(Obstacle::Unreadable(error.at("cannot list the folder").to_string()))),
            },
            None if attrs.kind().is_symlink() && self.follow_links => {
                Some(self.stat(&key).await?.map_or_else(|| entry_of(key, attrs), |info| info.entry))
            }
            None => Some(entry_of(key, attrs)),
        };
        Ok(stream::iter(entry.filter(|entry| *entry.key > *after).map(Ok)).boxed())
    }
}

use std::{
    fs::File,
    io::{IoSlice, Write as _},
    os::unix::fs::{FileExt, MetadataExt},
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::TryStreamExt;
use rustix::{
    fs::{AtFlags, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT},
    io::Errno,
};

use super::{
    Local, Shared,
    commit::{Commit, Rename},
    folders::Folder,
    names::{FOLDER_VERSION, check_file_name, split},
};
use crate::{
    checksum::{Algorithm, Checksum, Hasher},
    *,
};

#[async_trait]
impl Store for Local {
    fn context(&self) -> &Context {
        &self.0.context
    }

    fn beneath(&self, prefix: &str) -> Arc<dyn Store> {
        Arc::new(Self::at(
            self.path().join(prefix),
            self.0.folders.follow_links,
            self.context(),
            self.0.committer.clone(),
        ))
    }

    async fn abilities(&self, _: Route) -> Result<Abilities> {
        Ok(Abilities { check: Check::Sync, conditional: true })
    }

    async fn check_name(&self, key: &str, size: u64) -> Result<()> {
        check_file_name(key, size)
    }

    async fn holds_file_and_folder(&self) -> Result<bool> {
        Ok(false)
    }

    async fn put(&self, write: Write<'_>, body: &[Bytes], _: Option<Checksum>) -> Result<Written> {
        let size = body.iter().map(|chunk| chunk.len() as u64).sum();
        self.check_name(write.key, size).await?;
        let key = write.key.to_owned();
        if key.ends_with('/') {
            let folder = self.run(0, move |shared| shared.folders.get(&key, true)).await?;
            self.0.committer.commit(Commit { folder, file: None, rename: None }).await?;
            return Ok(Written { version: FOLDER_VERSION.into(), claims: Vec::new() });
        }
        let (body, mode, modified) = (body.to_vec(), write.attributes.mode, write.attributes.modified);
        let fill = move |shared: &Shared| {
            let draft = shared.create_draft(&key, mode)?;
            write_all(&draft.file, &body)?;
            draft.stamp(modified)?;
            Ok(draft)
        };
        let written = async { self.publish(self.run(size, fill).await?, write).await }.await;
        if written.is_err() {
            // The first error is the one to report.
            let _ = self.clear_unsaved(write.key).await;
        }
        written
    }

    async fn begin(&self, key: &str, attributes: &Attributes, check: Check) -> Result<UploadId> {
        let (owned_key, mode) = (key.to_owned(), attributes.mode);
        let draft = self.run(0, move |shared| shared.create_draft(&owned_key, mode)).await?;
        Ok(UploadId { key: key.into(), id: draft.name, check })
    }

    async fn put_part(&self, upload: &UploadId, span: &Span, mut body: ByteStream) -> Result<PartReply> {
        let Draft { folder, file, .. } = self.open_draft(upload).await?;
        let turn = &self.0.write_turns[file.metadata()?.ino() as usize % self.0.write_turns.len()];
        let mut offset = span.range.start;
        while let Some(chunk) = body.try_next().await? {
            let (file, length) = (file.clone(), chunk.len() as u64);
            let _turn = turn.lock().await;
            self.run(length, move |_| Ok(file.write_all_at(&chunk, offset)?)).await?;
            offset += length;
        }
        if offset != span.range.end {
            return Err(Error::transient("the part ended early"));
        }
        self.0.committer.commit(Commit { folder, file: Some(file), rename: None }).await?;
        Ok(PartReply::default())
    }

    /// Anyone can touch a partial file while no job is running, so it is read back.
    async fn still_has(&self, upload: &UploadId, parts: &[Part]) -> Result<bool> {
        let draft = [split(&upload.key)?.0, &upload.id].concat();
        for part in parts {
            let read = async {
                let options = ReadOptions { range: Some(part.span.range.clone()), version: None };
                Hasher::new([Algorithm::Crc32c], part.span.size()).consume(self.read(&draft, options).await?.body).await
            };
            if !read.await.is_ok_and(|checksums| checksums.agree_with(&part.checksums)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn complete(&self, upload: &UploadId, parts: &[Part], write: Write<'_>) -> Result<Written> {
        let draft = self.open_draft(upload).await?;
        if draft.file.metadata()?.len() != parts.last().map_or(0, |part| part.span.range.end) {
            return Err(Error::new(ErrorKind::NotFound, "the partial file was changed by another program"));
        }
        draft.stamp(write.attributes.modified)?;
        self.publish(draft, write).await
    }

    async fn abort(&self, upload: &UploadId) -> Result<()> {
        self.unlink(&upload.key, Some(upload.id.clone())).await
    }

    async fn clear_unsaved(&self, key: &str) -> Result<()> {
        for name in self.context().scratch_names(key) {
            self.unlink(key, Some(name)).await?;
        }
        Ok(())
    }

    /// Drafts lie beside their final names, where `clear_unsaved` finds them.
    async fn sweep(&self) -> Result<()> {
        Ok(())
    }

    async fn deletes_on_condition(&self) -> Result<bool> {
        Ok(true)
    }

    async fn delete_unchanged(&self, key: &str, version: &str) -> Result<()> {
        let (key, version) = (key.to_owned(), version.to_owned());
        self.run(0, move |shared| shared.delete_unchanged(&key, &version)).await
    }

    async fn undo_deletion(&self, key: &str) -> Result<()> {
        let key = key.to_owned();
        let undone = self.run(0, move |shared| shared.put_back(&key)).await;
        undone.or_else(|error| if error.is(ErrorKind::NotFound) { Ok(()) } else { Err(error) })
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.unlink(key, None).await
    }
}

/// A file under its temporary name.
struct Draft {
    folder: Arc<Folder>,
    file: Arc<File>,
    name: String,
}

impl Draft {
    fn stamp(&self, modified: Option<Time>) -> Result<()> {
        let Some(time) = modified else { return Ok(()) };
        let last_modification = Timespec { tv_sec: time.seconds, tv_nsec: time.nanos.into() };
        let times = Timestamps { last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }, last_modification };
        rustix::fs::futimens(&self.file, &times).map_err(|errno| Error::from(errno).at("cannot set its time"))
    }
}

fn write_all(mut file: &File, chunks: &[Bytes]) -> Result<()> {
    let mut slices: Vec<_> = chunks.iter().filter(|chunk| !chunk.is_empty()).map(|chunk| IoSlice::new(chunk)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match file.write_vectored(rest)? {
            0 => return Err(Errno::NOSPC.into()),
            written => IoSlice::advance_slices(&mut rest, written),
        }
    }
    Ok(())
}

impl Shared {
    fn create_draft(&self, key: &str, mode: Option<u32>) -> Result<Draft> {
        let folder = self.folders.get(split(key)?.0, true)?;
        let name = self.context.scratch_name(key);
        // The owner must be able to write, or a resumed job could not open it again.
        let mode = Mode::from_raw_mode((mode.unwrap_or(0o666) | 0o600) as _);
        let create = || {
            rustix::fs::openat(
                &folder.file,
                &name,
                OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC,
                mode,
            )
        };
        let file = match create() {
            Err(Errno::EXIST) => rustix::fs::unlinkat(&folder.file, &name, AtFlags::empty()).and_then(|()| create()),
            file => file,
        };
        Ok(Draft { file: Arc::new(file?.into()), folder, name })
    }
}

impl Local {
    async fn open_draft(&self, upload: &UploadId) -> Result<Draft> {
        let (key, name) = (upload.key.clone(), upload.id.clone());
        self.run(0, move |shared| {
            let folder = shared.folders.get(split(&key)?.0, false)?;
            let file = rustix::fs::openat(
                &folder.file,
                &name,
                OFlags::WRONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
                Mode::empty(),
            )?;
            Ok(Draft { folder, file: Arc::new(file.into()), name })
        })
        .await
    }

    async fn publish(&self, draft: Draft, write: Write<'_>) -> Result<Written> {
        let rename = Rename { from: draft.name, to: split(write.key)?.1.into(), condition: write.condition.clone() };
        let commit = Commit { folder: draft.folder, file: Some(draft.file), rename: Some(rename) };
        Ok(Written { version: self.0.committer.commit(commit).await?, claims: Vec::new() })
    }

    /// Removes `key`, or the file called `instead` beside it.
    async fn unlink(&self, key: &str, instead: Option<String>) -> Result<()> {
        let key = key.to_owned();
        let unlinked = self.run(0, move |shared| {
            let (path, name) = split(&key)?;
            let folder = shared.folders.get(path, false)?;
            Ok(rustix::fs::unlinkat(&folder.file, instead.as_deref().unwrap_or(name), AtFlags::empty())?)
        });
        unlinked.await.or_else(|error| if error.is(ErrorKind::NotFound) { Ok(()) } else { Err(error) })
    }
}

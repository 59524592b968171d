//! SFTP has no checksums. A file is written under a temporary name, synced, read back, and only then renamed.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use super::{
    Sftp,
    channel::Channel,
    file::{CREATE, File, READ, WRITE},
    parent_of,
    wire::{HAS_TIMES, Op, request},
};
use crate::{
    checksum::{Algorithm, Checksum, Checksums, Hasher},
    content::changed,
    local::{FOLDER_VERSION, check_file_name, split},
    *,
};

#[async_trait]
impl Store for Sftp {
    fn context(&self) -> &Context {
        &self.pool.context
    }

    fn beneath(&self, prefix: &str) -> Arc<dyn Store> {
        Arc::new(Self { root: [&self.root, prefix].concat(), folders: Arc::default(), ..self.clone() })
    }

    async fn abilities(&self, _: Route) -> Result<Abilities> {
        Ok(Abilities { check: Check::ReadBack, conditional: true })
    }

    async fn check_name(&self, key: &str, size: u64) -> Result<()> {
        check_file_name(key, size)
    }

    async fn holds_file_and_folder(&self) -> Result<bool> {
        Ok(false)
    }

    async fn put(&self, write: Write<'_>, body: &[Bytes], _: Option<Checksum>) -> Result<Written> {
        let size = body.iter().map(|chunk| chunk.len() as u64).sum();
        check_file_name(write.key, size)?;
        if write.key.ends_with('/') {
            self.pool.run(|channel| async move { self.enter(&channel, write.key, true).await }).await?;
            return Ok(Written { version: FOLDER_VERSION.into(), claims: Vec::new() });
        }
        let ours = &Hasher::digest([Algorithm::Crc32c], body).await;
        let attempt = |channel: Arc<Channel>| async move {
            let draft = self.draft_path(write.key, &self.context().scratch_name(write.key))?;
            self.create_draft(&channel, write.key, &draft, write.attributes)
                .await?
                .fill(0, stream_of(body.to_vec()))
                .await?;
            if !read_back(channel.clone(), &draft, 0..size).await?.agree_with(ours) {
                return Err(Error::new(
                    ErrorKind::Corrupt,
                    "what was read back from the target differs from what was sent",
                ));
            }
            self.publish(&channel, &draft, size, write).await
        };
        let written = self.pool.run(attempt).await;
        if written.is_err() {
            // The first error is the one to report.
            let _ = self.clear_unsaved(write.key).await;
        }
        written
    }

    async fn begin(&self, key: &str, attributes: &Attributes, check: Check) -> Result<UploadId> {
        let id = self.context().scratch_name(key);
        let draft = &self.draft_path(key, &id)?;
        self.pool.run(|channel| async move { self.create_draft(&channel, key, draft, attributes).await }).await?;
        Ok(UploadId { key: key.into(), id, check })
    }

    async fn put_part(&self, upload: &UploadId, span: &Span, body: ByteStream) -> Result<PartReply> {
        let (channel, draft) = (self.pool.channel().await?, self.draft_path(&upload.key, &upload.id)?);
        if File::open(channel.clone(), &draft, WRITE, None).await?.fill(span.range.start, body).await? != span.range.end
        {
            return Err(Error::transient("the part ended early"));
        }
        let confirmed = read_back(channel, &draft, span.range.clone()).await?.get(Algorithm::Crc32c);
        Ok(PartReply { confirmed, etag: String::new() })
    }

    /// Anyone can touch a partial file while no job is running.
    async fn still_has(&self, upload: &UploadId, parts: &[Part]) -> Result<bool> {
        let draft = &self.draft_path(&upload.key, &upload.id)?;
        for part in parts {
            match self.pool.run(|channel| read_back(channel, draft, part.span.range.clone())).await {
                Err(error) if error.is(ErrorKind::Transient) => return Err(error),
                Ok(checksums) if checksums.agree_with(&part.checksums) => {}
                _ => return Ok(false),
            }
        }
        Ok(true)
    }

    async fn complete(&self, upload: &UploadId, parts: &[Part], write: Write<'_>) -> Result<Written> {
        let (draft, size) =
            (&self.draft_path(&upload.key, &upload.id)?, parts.last().map_or(0, |part| part.span.range.end));
        self.pool.run(|channel| async move { self.publish(&channel, draft, size, write).await }).await
    }

    async fn abort(&self, upload: &UploadId) -> Result<()> {
        self.remove(&upload.key, &self.draft_path(&upload.key, &upload.id)?).await
    }

    async fn clear_unsaved(&self, key: &str) -> Result<()> {
        for name in self.context().scratch_names(key) {
            self.remove(key, &self.draft_path(key, &name)?).await?;
        }
        Ok(())
    }

    /// Drafts lie beside their final names, where `clear_unsaved` finds them.
    async fn sweep(&self) -> Result<()> {
        Ok(())
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.remove(key, &self.path(key)).await
    }

    /// It can only look just before, and sees no change that keeps the size within one second.
    async fn deletes_on_condition(&self) -> Result<bool> {
        Ok(false)
    }

    async fn delete_unchanged(&self, key: &str, version: &str) -> Result<()> {
        match self.stat(key).await? {
            Some(info) if info.entry.version != version => return Err(changed()),
            Some(_) if !key.ends_with('/') => self.delete(key).await?,
            _ => {}
        }
        // Up to the root, which stays. A folder that still holds anything refuses.
        let (channel, mut folder) = (self.pool.channel().await?, split(key)?.0);
        while let Some(name) = folder.strip_suffix('/')
            && channel.ask(Op::RemoveFolder, &self.path(folder)).await.is_ok()
        {
            self.folders.lock().remove(folder);
            folder = split(name)?.0;
        }
        Ok(())
    }
}

async fn read_back(channel: Arc<Channel>, path: &str, range: std::ops::Range<u64>) -> Result<Checksums> {
    let body = Arc::new(File::open(channel, path, READ, None).await?).read(range);
    Hasher::new([Algorithm::Crc32c], 0).consume(body).await
}

impl Sftp {
    fn draft_path(&self, key: &str, name: &str) -> Result<String> {
        Ok([&self.root, split(key)?.0, name].concat())
    }

    async fn create_draft(
        &self,
        channel: &Arc<Channel>,
        key: &str,
        draft: &str,
        attributes: &Attributes,
    ) -> Result<File> {
        self.enter(channel, split(key)?.0, true).await?;
        // The owner must be able to write, or a resumed job could not open it again.
        let create = || File::open(channel.clone(), draft, CREATE, attributes.mode.map(|mode| mode | 0o600));
        match create().await {
            Err(error) if error.is(ErrorKind::Failed) && channel.ask(Op::Remove, draft).await.is_ok() => create().await,
            file => file,
        }
    }

    async fn publish(&self, channel: &Channel, draft: &str, size: u64, write: Write<'_>) -> Result<Written> {
        let (path, seconds) =
            (self.path(write.key), write.attributes.modified.map(|time| time.seconds.clamp(0, u32::MAX.into()) as u32));
        let stamped = seconds
            .map(|seconds| channel.send(request(Op::SetStat).text(draft).u32(HAS_TIMES).u32(seconds).u32(seconds)));
        let (ours, existing) = (channel.ask(Op::Lstat, draft), channel.ask(Op::Lstat, &path));
        if let Some(stamped) = stamped {
            // Servers that are built on a bucket keep no times.
            stamped.await.map(drop).or_else(|error| {
                if error.is(ErrorKind::Unsupported) { Ok(()) } else { Err(error.at("cannot set its time")) }
            })?;
        }
        let (ours, existing) =
            (ours.await?.attrs()?, found(existing.await)?.map(|mut reply| reply.attrs()).transpose()?);
        if ours.size != size {
            return Err(Error::new(ErrorKind::NotFound, "the partial file was changed by another program"));
        }
        let moved = Error::new(ErrorKind::Changed, "the target changed while it was being written");
        // The protocol's own rename never replaces a file.
        let rename = match (write.condition, existing) {
            (Condition::Absent | Condition::Any, None) => request(Op::Rename),
            (Condition::Version(version), found) if found.is_none_or(|found| found.version() != *version) => {
                return Err(moved);
            }
            (Condition::Absent, Some(_)) => return Err(moved),
            _ => channel.extension("posix-rename@openssh.com").ok_or_else(|| {
                Error::failed("this server cannot replace a file in one step").hint("remove the file first")
            })?,
        };
        match channel.send(rename.text(draft).text(&path)).await {
            Err(error)
                if error.is(ErrorKind::Failed) && existing.is_none() && channel.ask(Op::Lstat, &path).await.is_ok() =>
            {
                return Err(moved);
            }
            renamed => renamed?,
        };
        channel.sync_folder(parent_of(&path)).await?;
        Ok(Written { version: ours.version(), claims: Vec::new() })
    }

    /// `path` is that of `key`, or of a file beside it.
    async fn remove(&self, key: &str, path: &str) -> Result<()> {
        let remove = |channel: Arc<Channel>| async move {
            self.enter(&channel, split(key)?.0, false).await?;
            channel.ask(Op::Remove, path).await
        };
        found(self.pool.run(remove).await).map(drop)
    }
}

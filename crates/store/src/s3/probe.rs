//! Finds out what a store really checks. A 200 shows nothing, so it must be seen to refuse a wrong checksum.

use bytes::Bytes;
use futures_util::future::{join, try_join, try_join_all};
use tokio::sync::OnceCell;

use super::{S3, names::Quirk};
use crate::{
    checksum::{Algorithm, Checksum, Checksums, Hasher},
    *,
};

const SAMPLE: Bytes = Bytes::from_static(b"cartage probe: safe to delete\n");

/// What has been learnt of one bucket. Each question is asked at most once, and only when it matters.
#[derive(Default)]
pub(super) struct Findings {
    whole: OnceCell<Abilities>,
    parts: OnceCell<Abilities>,
    deletes_on_condition: OnceCell<bool>,
    pub walks_a_tree: std::sync::atomic::AtomicBool,
    pub quirks: [OnceCell<bool>; Quirk::ALL.len()],
}

/// `Some` if the store did as asked, `None` if it refused. Trouble that is no answer stays an error.
pub(super) fn accepted<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) => match error.kind() {
            ErrorKind::Transient | ErrorKind::Throttled | ErrorKind::Halt | ErrorKind::Denied | ErrorKind::Usage => {
                Err(error)
            }
            _ => Ok(None),
        },
    }
}

fn refused_as<T>(kind: ErrorKind, result: Result<T>) -> Result<bool> {
    let refused = result.as_ref().is_err_and(|error| error.is(kind));
    accepted(result).map(|_| refused)
}

impl S3 {
    pub(super) fn probe_key(&self, name: &str) -> String {
        format!("{}probe-{name}", self.context().scratch_prefix())
    }

    pub(super) async fn probe(&self, route: Route) -> Result<Abilities> {
        if self.client.endpoint.is_aws() {
            return Ok(Abilities { check: Check::Crc32c, conditional: true });
        }
        let (cell, name) = match route {
            Route::Whole => (&self.findings.whole, "whole"),
            Route::Parts => (&self.findings.parts, "parts"),
        };
        let ask = || {
            Box::pin(async {
                let key = self.probe_key(name);
                let found = match route {
                    Route::Whole => self.probe_whole(&key).await,
                    Route::Parts => self.probe_parts(&key).await,
                };
                self.remove_probe(&key, found.is_ok()).await;
                found.map_err(|error| error.at("cannot write to the target").with_kind(ErrorKind::Halt))
            })
        };
        cell.get_or_try_init(ask).await.copied()
    }

    pub(super) async fn probe_deletion(&self) -> Result<bool> {
        let ask = || async {
            let key = self.probe_key("deletion");
            match self.put_sample(&key, &Condition::Any, None).await {
                // What cannot be shown is not relied on.
                Err(error) if error.is(ErrorKind::Denied) => return Ok(false),
                written => written?,
            }
            let refused = refused_as(ErrorKind::Changed, self.delete_unchanged(&key, &"0".repeat(32)).await);
            self.remove_probe(&key, true).await;
            refused
        };
        Ok(self.client.endpoint.is_aws() || *self.findings.deletes_on_condition.get_or_try_init(ask).await?)
    }

    pub(super) async fn remove_probe(&self, key: &str, written: bool) {
        if let Err(error) = self.purge(key, None).await
            && written
        {
            self.context().observer.warn(&format!("cannot remove the probe {}{key}: {error}", self.address().root));
        }
    }

    pub(super) async fn put_sample(&self, key: &str, condition: &Condition, checksum: Option<Checksum>) -> Result<()> {
        let forged = checksum.is_some_and(|checksum| checksum != Checksum::of(checksum.algorithm, &SAMPLE));
        let call = self.put_call(Write { key, attributes: &Attributes::default(), condition }, checksum)?;
        self.client.fetch(&call.body(vec![SAMPLE]).expecting_rejection(forged), |_, _| Ok(())).await
    }

    async fn probe_whole(&self, key: &str) -> Result<Abilities> {
        let mut found = Check::Nothing;
        for (check, algorithm) in [(Check::Crc32c, Algorithm::Crc32c), (Check::Md5, Algorithm::Md5)] {
            let put = |data| self.put_sample(key, &Condition::Any, Some(Checksum::of(algorithm, data)));
            let sample = SAMPLE;
            let (wrong, right) = join(put(b"something else"), put(&sample)).await;
            if refused_as(ErrorKind::Corrupt, wrong)? & accepted(right)?.is_some() {
                found = check;
                break;
            }
        }
        if found == Check::Nothing {
            self.put_sample(key, &Condition::Any, None).await?;
        }
        let honoured =
            |condition| async move { refused_as(ErrorKind::Changed, self.put_sample(key, &condition, None).await) };
        let (absent, version) =
            try_join(honoured(Condition::Absent), honoured(Condition::Version("0".repeat(32)))).await?;
        Ok(Abilities { check: found, conditional: absent && version })
    }

    async fn probe_parts(&self, key: &str) -> Result<Abilities> {
        // A part that is damaged on its way makes a good MD5 look bad, so that gets a second chance.
        for check in [Check::Crc32c, Check::Md5, Check::Md5] {
            let attributes = Attributes::default();
            let begun = async { accepted(self.begin(key, &attributes, check).await) };
            let (Some(upload), ()) = try_join(begun, self.put_sample(key, &Condition::Any, None)).await? else {
                continue;
            };
            let found = accepted(self.probe_upload(&upload).await).map(Option::flatten);
            if let Ok(Some(abilities)) = found {
                return Ok(abilities);
            }
            self.abort(&upload).await?;
            found?;
        }
        Ok(Abilities { check: Check::Nothing, conditional: false })
    }

    async fn probe_upload(&self, upload: &UploadId) -> Result<Option<Abilities>> {
        let size = SAMPLE.len() as u64;
        let send = |number, forged| {
            self.context().retry.run(move || async move {
                self.send_part(upload, &Span { number, range: 0..size }, stream_of(vec![SAMPLE]), forged).await
            })
        };
        // An MD5 that we never sent cannot be an echo, so it needs no forgery.
        let refuses_forgery = async {
            Ok(upload.check != Check::Crc32c
                || refused_as(ErrorKind::Corrupt, send(2, Some(Checksum::of(Algorithm::Crc32c, b""))).await)?)
        };
        let (reply, refuses_forgery) = try_join(send(1, None), refuses_forgery).await?;
        let checksums: Checksums = Hasher::digest([Algorithm::Crc32c, Algorithm::Md5], &[SAMPLE]).await;
        if !refuses_forgery || !checksums.agree_with(&reply.confirmed.into_iter().collect()) {
            return Ok(None);
        }
        let parts = [Part { span: Span { number: 1, range: 0..size }, etag: reply.etag, checksums: checksums.clone() }];
        let attributes = Attributes::default();
        let complete =
            |condition| self.complete(upload, &parts, Write { key: &upload.key, attributes: &attributes, condition });
        let first = complete(&Condition::Absent).await;
        let conditional = first.as_ref().is_err_and(|error| error.is(ErrorKind::Changed));
        if accepted(first)?.is_none() {
            accepted(complete(&Condition::Any).await)?;
        }
        // The framing must be gone, and any checksum that the store now shows must be true.
        let sound =
            self.stat(&upload.key).await?.is_some_and(|info| {
                info.entry.size == Some(size)
                    && info.entry.version != checksums.get(Algorithm::Md5).map(|md5| md5.hex()).unwrap_or_default()
                    && info.entry.claims.iter().all(|claim| {
                        claim.algorithm() == Algorithm::Md5 || claim.holds(&checksums, &parts) != Some(false)
                    })
            });
        Ok(sound.then_some(Abilities { check: upload.check, conditional }))
    }

    pub(super) async fn sweep_scratch(&self) -> Result<()> {
        for upload in self.uploads(&self.probe_key("parts")).await? {
            self.abort(&upload).await?;
        }
        let mut from = Some(Position::Start);
        while let Some(position) = from {
            let page = self.list_page(self.context().scratch_prefix(), &position).await?;
            try_join_all(page.entries.iter().map(|entry| self.purge(&entry.key, None))).await?;
            from = page.next;
        }
        Ok(())
    }
}

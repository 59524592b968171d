//! Finds out what a store really checks. A 200 shows nothing, so it must be seen to refuse a wrong checksum.

use bytes::Bytes;
use futures_util::{
    TryStreamExt,
    future::{join, try_join},
    stream,
};
use tokio::sync::OnceCell;

use super::names::Names;
use crate::{checksum::Checksum, *};

pub(crate) const SAMPLE: Bytes = Bytes::from_static(b"cartage probe: safe to delete\n");

/// What has been learnt of one bucket. Each question is asked at most once, and only when it matters.
pub(crate) struct Findings {
    /// A cloud's own service is known to do as its documents say.
    is_trusted: bool,
    routes: [OnceCell<Abilities>; 2],
    deletes_on_condition: OnceCell<bool>,
    pub names: Names,
}

impl Findings {
    pub fn new(is_the_clouds_own: bool, names: Names, context: &Context) -> Self {
        let is_trusted = is_the_clouds_own && !context.trusts_no_store;
        Self { is_trusted, routes: Default::default(), deletes_on_condition: OnceCell::new(), names }
    }

    /// `probe` gets a key to write to. `documented` is the check of the cloud's own service.
    pub async fn abilities<F: Future<Output = Result<Abilities>>>(
        &self,
        store: &dyn Store,
        route: Route,
        documented: Check,
        probe: impl FnOnce(String) -> F,
    ) -> Result<Abilities> {
        if self.is_trusted {
            return Ok(Abilities { check: documented, conditional: true });
        }
        let ask = || {
            Box::pin(async {
                let key = probe_key(store, if route == Route::Whole { "whole" } else { "parts" });
                let found = probe(key.clone()).await;
                remove(store, &key, found.is_ok()).await;
                found.map_err(|error| error.at("cannot write to the target").with_kind(ErrorKind::Halt))
            })
        };
        self.routes[route as usize].get_or_try_init(ask).await.copied()
    }

    /// `other_version` is one that the store could give, but will not have.
    pub async fn deletes_on_condition(&self, store: &dyn Store, other_version: &str) -> Result<bool> {
        let ask = || async {
            let key = probe_key(store, "deletion");
            match put_sample(store, &key, &Condition::Any, None).await {
                // What cannot be shown is not relied on.
                Err(error) if error.is(ErrorKind::Denied) => return Ok(false),
                written => written?,
            }
            let refused = refused_as(ErrorKind::Changed, store.delete_unchanged(&key, other_version).await);
            remove(store, &key, true).await;
            refused
        };
        Ok(self.is_trusted || *self.deletes_on_condition.get_or_try_init(ask).await?)
    }
}

/// `Some` if the store did as asked, `None` if it refused. Trouble that is no answer stays an error.
pub(crate) fn accepted<T>(result: Result<T>) -> Result<Option<T>> {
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

pub(crate) fn refused_as<T>(kind: ErrorKind, result: Result<T>) -> Result<bool> {
    let refused = result.as_ref().is_err_and(|error| error.is(kind));
    accepted(result).map(|_| refused)
}

pub(crate) fn probe_key(store: &dyn Store, name: &str) -> String {
    key_under(store.context().scratch_stem(), name)
}

pub(crate) fn key_under(stem: String, name: &str) -> String {
    format!("{stem}probe-{name}")
}

pub(crate) async fn remove(store: &dyn Store, key: &str, written: bool) {
    if let Err(error) = store.purge(key, None).await
        && written
    {
        store.context().observer.warn(&format!("cannot remove the probe {}{key}: {error}", store.address().root));
    }
}

pub(crate) async fn put_sample(
    store: &dyn Store,
    key: &str,
    condition: &Condition,
    checksum: Option<Checksum>,
) -> Result<()> {
    store.put(Write { key, attributes: &Attributes::default(), condition }, &[SAMPLE], checksum).await.map(drop)
}

/// Whether this write is a probe that hopes to be refused.
pub(crate) fn is_forgery(body: &[Bytes], checksum: Option<Checksum>) -> bool {
    body == [SAMPLE] && checksum.is_some_and(|checksum| checksum != Checksum::of(checksum.algorithm, &SAMPLE))
}

/// Tries each of `checks` on an object that is written in one request.
pub(crate) async fn whole(store: &dyn Store, key: String, checks: &[Check], other_version: &str) -> Result<Abilities> {
    let (key, mut found) = (&key, Check::Nothing);
    for &check in checks {
        let put = |data| put_sample(store, key, &Condition::Any, check.algorithm().map(|it| Checksum::of(it, data)));
        let sample = SAMPLE;
        let (wrong, right) = join(put(b"something else"), put(&sample)).await;
        if refused_as(ErrorKind::Corrupt, wrong)? & accepted(right)?.is_some() {
            found = check;
            break;
        }
    }
    if found == Check::Nothing {
        put_sample(store, key, &Condition::Any, None).await?;
    }
    let honoured =
        |condition| async move { refused_as(ErrorKind::Changed, put_sample(store, key, &condition, None).await) };
    let (absent, version) =
        try_join(honoured(Condition::Absent), honoured(Condition::Version(other_version.into()))).await?;
    Ok(Abilities { check: found, conditional: absent && version })
}

/// Removes all that `reserved` lists, which has reserved names.
pub(crate) async fn purge_all(store: &dyn Store, reserved: PageStream) -> Result<()> {
    let entries = reserved.map_ok(|page| stream::iter(page.entries.into_iter().map(Ok))).try_flatten();
    entries.try_for_each_concurrent(32, |entry| async move { store.purge(&entry.key, None).await }).await
}

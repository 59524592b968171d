use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use async_trait::async_trait;
use http::{HeaderMap, Method};
use serde::Deserialize;

use super::{
    Gcs,
    resource::{self, HEADERS, Resource},
};
use crate::{
    checksum::{Basis, Claim},
    cloud::{self, Call, Exchange, xml::malformed},
    content,
    transport::{Reply, header_text},
    *,
};

const LISTED_FIELDS: &str =
    "kind,nextPageToken,prefixes,items(name,size,generation,updated,storageClass,crc32c,md5Hash)";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    /// Its absence shows a reply that is no listing at all, rather than an empty one.
    #[serde(rename = "kind")]
    _kind: String,
    #[serde(default)]
    items: Vec<Resource>,
    #[serde(default)]
    prefixes: Vec<String>,
    #[serde(default)]
    next_page_token: String,
}

#[async_trait]
impl Source for Gcs {
    fn nature(&self) -> Nature {
        Nature::Bucket
    }

    fn address(&self) -> Address {
        Address { service: self.client.service().into(), root: format!("gs://{}/{}", self.bucket, self.prefix) }
    }

    fn list(&self, from: Position) -> PageStream {
        self.list_stem("", from, Depth::All)
    }

    fn list_level(&self) -> PageStream {
        self.list_stem("", Position::Start, Depth::One)
    }

    fn lists_in_order(&self) -> bool {
        self.client.service().is_empty()
    }

    async fn stat(&self, key: &str) -> Result<Option<Info>> {
        let call = Call::to(Method::GET, format!("/storage/v1{}", self.resource_path(key)));
        let resource = found(self.client.fetch(&call, |_, body| Resource::parse(body)).await)?;
        Ok(resource.map(Resource::info).map(|info| Info { entry: Entry { key: key.into(), ..info.entry }, ..info }))
    }

    async fn read(&self, key: &str, options: ReadOptions<'_>) -> Result<Download> {
        if !self.client.is_terse.load(Relaxed) {
            let (reply, size) = self.download(key, &options).await?;
            if let Some(info) = info_of(key, size, &reply.headers) {
                return pinned(info, &options, size, reply);
            }
            self.client.is_terse.store(!reply.headers.contains_key("x-goog-generation"), Relaxed);
        }
        let info = self.stat(key).await?.ok_or_else(|| Error::new(ErrorKind::NotFound, "there is no such object"))?;
        let (reply, size) =
            self.download(key, &ReadOptions { version: Some(&info.entry.version), ..options.clone() }).await?;
        pinned(info, &options, size, reply)
    }

    async fn share(&self, key: &str, life: Duration) -> Result<String> {
        self.client.presign(&Call::new(Method::GET, &format!("{}/{}", self.bucket, self.full_key(key))), life).await
    }
}

fn pinned(info: Info, options: &ReadOptions<'_>, size: Option<u64>, reply: Reply) -> Result<Download> {
    let is_other = options.version.is_some_and(|version| version != info.entry.version)
        || size.is_some_and(|size| Some(size) != info.entry.size);
    if is_other { Err(content::changed()) } else { Ok(Download { info, body: reply.body }) }
}

/// `None` if the headers do not tell all.
fn info_of(key: &str, size: Option<u64>, headers: &HeaderMap) -> Option<Info> {
    let version = header_text(headers, "x-goog-generation")?.into();
    let size = Some(size.or_else(|| header_text(headers, "x-goog-stored-content-length")?.parse().ok())?);
    let mut content = content::content_headers(headers);
    // Google sends one of these for an object that has no Cache-Control. The public one may also be the object's own.
    match header_text(headers, "cache-control") {
        Some("public, max-age=3600") => return None,
        Some("private, max-age=0") => content.retain(|(name, _)| name != "cache-control"),
        _ => {}
    }
    content.retain(|(name, _)| HEADERS.iter().any(|(kept, _)| kept == name));
    let claims =
        web::digests::claims(headers).into_iter().map(|claim| Claim { basis: Basis::Computed, ..claim }).collect();
    let entry =
        Entry { key: key.into(), size, modified: content::last_modified(headers), version, claims, ..Entry::default() };
    let class = header_text(headers, "x-goog-storage-class").unwrap_or_default();
    Some(resource::describe(entry, class, content, content::prefixed(headers, "x-goog-meta-")))
}

impl Gcs {
    /// By the XML API, whose one reply has both the bytes and their description. With the size of the whole object.
    async fn download(&self, key: &str, options: &ReadOptions<'_>) -> Result<(Reply, Option<u64>)> {
        // Without this, Google would unzip an object that is stored zipped.
        let mut call = Call::to(Method::GET, format!("/{}/{}", self.bucket, self.escaped_key(key)))
            .header("accept-encoding", "gzip")?;
        if let Some(range) = &options.range {
            call = call.header("range", content::range_header(range))?;
        }
        if let Some(version) = options.version {
            call = call.header("x-goog-if-generation-match", version)?;
        }
        let reply = self.client.open(&call).await.map_err(content::as_changed)?;
        content::whole_size(&reply, options.range.as_ref()).map(|size| (reply, size))
    }

    /// The keys that start with `stem`.
    pub(super) fn list_stem(&self, stem: &str, from: Position, depth: Depth) -> PageStream {
        let (store, stem) = (self.clone(), stem.to_owned());
        cloud::pages(from, move |from| store.clone().list_page(stem.clone(), from, depth))
    }

    async fn list_page(self, stem: String, from: Position, depth: Depth) -> Result<Page> {
        let mut call = Call::to(Method::GET, format!("/storage/v1/b/{}/o", self.bucket)).depth(depth);
        call = call.query("prefix", &self.full_key(&stem)).query("fields", LISTED_FIELDS).query("prettyPrint", "false");
        let (start, token) = cloud::start_and_token(&from);
        call = if start.is_empty() { call } else { call.query("startOffset", &self.full_key(start)) };
        call = if token.is_empty() { call } else { call.query("pageToken", token) };
        let parse = |_: &HeaderMap, body: &[u8]| {
            let listing: Listing = serde_json::from_slice(body).map_err(malformed)?;
            let objects = listing.items.into_iter().map(|item| Ok(item.checked()?.info().entry));
            let entries = objects.chain(listing.prefixes.into_iter().map(|name| Ok(Entry::folder(name))));
            cloud::page_after(&from, entries.collect::<Result<_>>()?, &self.prefix, &listing.next_page_token)
        };
        self.client.fetch(&call, parse).await.map_err(missing_bucket)
    }
}

/// For a request that names no object which must exist.
pub(super) fn missing_bucket(error: Error) -> Error {
    if error.is(ErrorKind::NotFound) {
        error.with_kind(ErrorKind::Halt).hint("check the bucket's name, or create the bucket")
    } else {
        error
    }
}

use std::time::Duration;

use async_trait::async_trait;
use http::{HeaderMap, Method};
use percent_encoding::percent_decode_str;

use super::{Azure, headers};
use crate::{
    checksum::Claim,
    cloud::{
        self, Call, Exchange, etag, names, quoted, unquote,
        xml::{self, malformed},
    },
    content, *,
};

const PAGE_ENTRIES: &str = "1000";
const FOLDER_MARK: &str = "hdi_isfolder";

#[async_trait]
impl Source for Azure {
    fn nature(&self) -> Nature {
        Nature::Bucket
    }

    fn address(&self) -> Address {
        Address { service: self.client.base.clone(), root: format!("az://{}/{}", self.container, self.prefix) }
    }

    fn list(&self, from: Position) -> PageStream {
        self.list_stem("", from, Depth::All)
    }

    fn list_level(&self) -> PageStream {
        self.list_stem("", Position::Start, Depth::One)
    }

    /// Azure has no temporary restore: the blob moves to the hot tier for good.
    async fn restore(&self, key: &str, Restore { tier, .. }: Restore) -> Result<()> {
        if self.stat(key).await?.is_none_or(|info| !info.archived || info.restoring) {
            return Ok(());
        }
        let call = self.call(Method::PUT, key).query("comp", "tier").header("x-ms-access-tier", "Hot")?;
        let call = call.header("x-ms-rehydrate-priority", if tier == "Expedited" { "High" } else { "Standard" })?;
        let asked = self.client.fetch(&call, |_, _| Ok(())).await;
        asked.or_else(|error| if error.is(ErrorKind::Archived) { Ok(()) } else { Err(error) })
    }

    async fn stat(&self, key: &str) -> Result<Option<Info>> {
        let parse = |headers: &HeaderMap, _: &[u8]| {
            let info = headers::info(key, content::content_length(headers), headers);
            let is_folder =
                info.attributes.metadata.iter().any(|(name, value)| name == FOLDER_MARK && value == b"true");
            Ok((!is_folder || !is_only_a_mark(&info.entry)).then_some(info))
        };
        match found(self.client.fetch(&self.call(Method::HEAD, key), parse).await) {
            // A store that refuses the name holds no such blob.
            Err(error) if error.is(ErrorKind::Failed) && names::is_odd(&self.full_key(key)) => Ok(None),
            info => info.map(Option::flatten),
        }
    }

    async fn read(&self, key: &str, options: ReadOptions<'_>) -> Result<Download> {
        let mut call = self.call(Method::GET, key);
        if let Some(range) = &options.range {
            call = call.header("x-ms-range", content::range_header(range))?;
        }
        if let Some(version) = options.version {
            call = call.header("if-match", quoted(version))?;
        }
        let reply = self.client.open(&call).await.map_err(content::as_changed)?;
        if options.version.is_some_and(|version| version != etag(&reply.headers)) {
            return Err(content::changed());
        }
        let info = headers::info(key, content::whole_size(&reply, options.range.as_ref())?, &reply.headers);
        Ok(Download { info, body: reply.body })
    }

    async fn vouch_for(&self, entry: &Entry) -> Result<Vec<Claim>> {
        self.claims_borne_out_by_blocks(entry).await
    }

    async fn tags(&self, key: &str) -> Result<Vec<(String, String)>> {
        let call = self.call(Method::GET, key).query("comp", "tags");
        let tags = self.client.fetch(&call, |_, body| xml::records(body, "Tags", "Tag", ["Key", "Value"])).await?;
        Ok(tags.into_iter().map(|[key, value]| (key, value)).collect())
    }

    async fn share(&self, key: &str, life: Duration) -> Result<String> {
        self.client.presign(&self.call(Method::GET, key), life).await
    }
}

impl Azure {
    /// The keys that start with `stem`.
    pub(super) fn list_stem(&self, stem: &str, from: Position, depth: Depth) -> PageStream {
        let (store, stem) = (self.clone(), stem.to_owned());
        cloud::pages(from, move |from| store.clone().list_page(stem.clone(), from, depth))
    }

    async fn list_page(self, stem: String, from: Position, depth: Depth) -> Result<Page> {
        let mut call = Call::new(Method::GET, &self.container)
            .query("restype", "container")
            .query("comp", "list")
            .query("include", "metadata");
        let (start, token) = cloud::start_and_token(&from);
        let start = if start.is_empty() { String::new() } else { self.full_key(start) };
        for (name, value) in
            [("maxresults", PAGE_ENTRIES), ("prefix", &self.full_key(&stem)), ("startFrom", &start), ("marker", token)]
        {
            call = if value.is_empty() { call } else { call.query(name, value) };
        }
        let parse = |_: &HeaderMap, body: &[u8]| {
            let (entries, token) = parse_page(body)?;
            cloud::page_after(&from, entries, &self.prefix, &token)
        };
        self.client.fetch(&call.depth(depth), parse).await
    }
}

/// Hierarchical accounts and some tools mark a folder with an empty blob of its name. That is no file.
fn is_only_a_mark(folder: &Entry) -> bool {
    folder.size == Some(0) && !folder.key.ends_with('/')
}

fn parse_page(body: &[u8]) -> Result<(Vec<Entry>, String)> {
    let (mut entries, mut entry, mut token) = (Vec::new(), Entry::default(), String::new());
    let (mut is_folder, mut is_in_metadata) = (false, false);
    xml::walk_with_depth(body, "EnumerationResults", |depth, name, text| {
        match (depth, name) {
            // A field of the user's can have any name.
            (4.., name) if is_in_metadata => is_folder |= name.eq_ignore_ascii_case(FOLDER_MARK) && text == "true",
            (_, "Name") => entry.key = text.into(),
            (_, xml::ENCODED_NAME) => entry.key = percent_decode_str(text).decode_utf8().map_err(malformed)?.into(),
            (_, "Content-Length") => entry.size = Some(text.parse().map_err(malformed)?),
            (_, "Etag") => entry.version = unquote(text).into(),
            (_, "Last-Modified") => entry.modified = content::http_time(text),
            (_, "Content-MD5") => entry.claims.extend(headers::md5_claim(text)),
            (_, "AccessTier") => entry.class = headers::class_name(text),
            (_, "ResourceType") => is_folder = text == "directory",
            (_, "Properties") => is_in_metadata = true,
            (_, "Blob" | "BlobPrefix") => {
                let (entry, is_folder) = (std::mem::take(&mut entry), std::mem::take(&mut is_folder));
                is_in_metadata = false;
                match entry.size {
                    _ if name == "BlobPrefix" => entries.push(Entry::folder(entry.key)),
                    None => return Err(malformed("it lists a blob with no size")),
                    _ if is_folder && is_only_a_mark(&entry) => {}
                    _ => entries.push(Entry { volume: Some(0), ..entry }),
                }
            }
            (_, "NextMarker") => token = text.into(),
            _ => {}
        }
        Ok(())
    })?;
    Ok((entries, token))
}

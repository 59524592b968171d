use std::{any::Any, fmt::Write as _, sync::Arc};

use async_trait::async_trait;
use bytes::Bytes;
use http::{HeaderMap, Method};
use percent_encoding::utf8_percent_encode;

use super::{Encryption, S3, chunked, headers::checksum_header};
use crate::{
    checksum::{Algorithm, Basis, Checksum, Checksums, Claim},
    cloud::{
        Call, Exchange, PATH_ESCAPES, etag,
        names::Quirk,
        probe, quoted, unquote,
        xml::{self, malformed},
    },
    content,
    transport::{Body, header_text},
    *,
};

const OTHER_ETAG: &str = "00000000000000000000000000000000";

#[async_trait]
impl Store for S3 {
    fn context(&self) -> &Context {
        &self.client.context
    }

    fn beneath(&self, prefix: &str) -> Arc<dyn Store> {
        Arc::new(Self { prefix: self.full_key(prefix), ..self.clone() })
    }

    async fn abilities(&self, route: Route) -> Result<Abilities> {
        let probe = |key: String| async move {
            match route {
                Route::Whole => probe::whole(self, key, &[Check::Crc32c, Check::Md5], OTHER_ETAG).await,
                Route::Parts => self.probe_parts(&key).await,
            }
        };
        self.findings.abilities(self, route, Check::Crc32c, probe).await
    }

    async fn check_name(&self, key: &str, size: u64) -> Result<()> {
        self.findings.names.check(self, &self.full_key(key), size).await
    }

    async fn clashes(&self, key: &str) -> Result<bool> {
        self.find_clash(key).await.or_else(|error| {
            if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Failed) { Ok(false) } else { Err(error) }
        })
    }

    async fn holds_file_and_folder(&self) -> Result<bool> {
        self.findings.names.keeps(self, Quirk::FileAndFolder).await
    }

    async fn put(&self, write: Write<'_>, body: &[Bytes], checksum: Option<Checksum>) -> Result<Written> {
        let call = self.put_call(write, checksum)?.body(body).expecting_rejection(probe::is_forgery(body, checksum));
        self.client.fetch(&call, |headers, _| self.written(etag(headers), headers)).await
    }

    async fn begin(&self, key: &str, attributes: &Attributes, check: Check) -> Result<UploadId> {
        let mut call = Call::new(Method::POST, &self.full_key(key)).query("uploads", "");
        call = call.attributes(attributes)?.encryption(&self.client.config)?;
        if check == Check::Crc32c {
            call = call.header("x-amz-checksum-algorithm", "CRC32C")?.header("x-amz-checksum-type", "FULL_OBJECT")?;
        }
        let mut backoff = self.context().retry.backoff();
        loop {
            let parse = |_: &HeaderMap, body: &[u8]| xml::fields(body, "InitiateMultipartUploadResult", ["UploadId"]);
            match self.client.fetch_once(&call, Body::empty(), parse).await {
                Ok([id]) => return Ok(UploadId { key: key.into(), id, check }),
                Err(error) => {
                    // The store may have begun an upload whose id we never heard.
                    if error.is(ErrorKind::Transient) {
                        self.clear_unsaved(key).await?;
                    }
                    backoff.wait(error).await?;
                }
            }
        }
    }

    async fn put_part(&self, upload: &UploadId, span: &Span, body: ByteStream) -> Result<PartReply> {
        self.send_part(upload, span, body, None).await
    }

    async fn complete(&self, upload: &UploadId, parts: &[Part], write: Write<'_>) -> Result<Written> {
        let crc = |checksums: &Checksums| checksums.get(Algorithm::Crc32c).filter(|_| upload.check == Check::Crc32c);
        let mut list = String::from(r#"<CompleteMultipartUpload xmlns="http://s3.amazonaws.com/doc/2006-03-01/">"#);
        for part in parts {
            let (number, etag) = (part.span.number, quick_xml::escape::escape(&part.etag));
            let crc = crc(&part.checksums).map(|crc| format!("<ChecksumCRC32C>{}</ChecksumCRC32C>", crc.base64()));
            let crc = crc.unwrap_or_default();
            let _ = write!(list, "<Part>{crc}<ETag>\"{etag}\"</ETag><PartNumber>{number}</PartNumber></Part>");
        }
        list += "</CompleteMultipartUpload>";
        let mut call = self.upload_call(Method::POST, upload).etag_condition(write.condition)?.server_work();
        call = call.customer_key(&self.client.config)?.header("content-type", "application/xml")?;
        call = call.header("x-amz-content-sha256", Checksum::of(Algorithm::Sha256, list.as_bytes()).hex())?;
        if let Some(whole) = crc(&Checksums::combined(parts)) {
            call =
                call.header("x-amz-checksum-crc32c", whole.base64())?.header("x-amz-checksum-type", "FULL_OBJECT")?;
        }
        let parse = |headers: &HeaderMap, body: &[u8]| {
            let [etag] = xml::fields(body, "CompleteMultipartUploadResult", ["ETag"])?;
            self.written(unquote(&etag), headers)
        };
        self.client.fetch(&call.body(vec![list.into()]), parse).await
    }

    async fn abort(&self, upload: &UploadId) -> Result<()> {
        self.client.send_deletion(self.upload_call(Method::DELETE, upload)).await
    }

    /// No part is sent before the id is saved, so an upload that has parts is someone else's.
    async fn clear_unsaved(&self, key: &str) -> Result<()> {
        for upload in self.uploads(key).await? {
            let call = self.upload_call(Method::GET, &upload).query("max-parts", "1");
            match self.client.fetch(&call, |_, body| xml::records(body, "Result", "Part", [])).await {
                Ok(parts) if parts.is_empty() => self.abort(&upload).await?,
                Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Denied) => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    async fn sweep(&self) -> Result<()> {
        self.sweep_after(None).await?;
        probe::purge_all(self, self.list_stem(self.context().scratch_prefix(), Position::Start, Depth::All)).await
    }

    async fn sweep_after(&self, tag: Option<u32>) -> Result<()> {
        for upload in self.uploads(&probe::key_under(self.context().stem_of(tag), "parts")).await? {
            self.abort(&upload).await?;
        }
        Ok(())
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.client.send_deletion(Call::new(Method::DELETE, &self.full_key(key))).await
    }

    async fn deletes_on_condition(&self) -> Result<bool> {
        self.findings.deletes_on_condition(self, OTHER_ETAG).await
    }

    async fn delete_unchanged(&self, key: &str, version: &str) -> Result<()> {
        self.client
            .send_deletion(Call::new(Method::DELETE, &self.full_key(key)).header("if-match", quoted(version))?)
            .await
    }

    async fn purge(&self, key: &str, version: Option<&str>) -> Result<()> {
        // Each retried write to a reserved name may have left a version, and removing one uncovers the next.
        for _ in 0..if version.is_some() { 1 } else { 64 } {
            let head = Call::new(Method::HEAD, &self.full_key(key)).customer_key(&self.client.config)?;
            let latest = self.client.fetch(&head, |headers, _| {
                Ok((etag(headers).to_owned(), header_text(headers, "x-amz-version-id").map(String::from)))
            });
            let id = match latest.await {
                Err(error) if error.is(ErrorKind::NotFound) => break,
                Err(error) if version.is_some() => return Err(error),
                Ok((etag, _)) if version.is_some_and(|version| version != etag) => break,
                Ok((_, Some(id))) => id,
                _ => return self.delete(key).await,
            };
            if self
                .client
                .send_deletion(Call::new(Method::DELETE, &self.full_key(key)).query("versionId", &id))
                .await
                .is_err()
            {
                return self.delete(key).await;
            }
        }
        Ok(())
    }

    fn reach(&self, source: &dyn Source, entry: &Entry) -> Option<CopySource> {
        let source: &Self = (source as &dyn Any).downcast_ref()?;
        let (ours, theirs) = (&self.client, &source.client);
        let same_identity =
            ours.config.profile == theirs.config.profile && ours.config.anonymous == theirs.config.anonymous;
        (same_identity && ours.endpoint.service() == theirs.endpoint.service()).then(|| CopySource {
            path: format!(
                "/{}/{}{}",
                theirs.endpoint.bucket,
                utf8_percent_encode(&source.full_key(&entry.key), PATH_ESCAPES),
                source
                    .version_id
                    .as_ref()
                    .map(|id| format!("?versionId={}", utf8_percent_encode(id, PATH_ESCAPES)))
                    .unwrap_or_default()
            ),
            version: entry.version.clone(),
            size: entry.size,
            customer_key: match &theirs.config.encryption {
                Encryption::Customer(key) => Some(key.clone()),
                _ => None,
            },
        })
    }

    async fn copy(&self, from: &CopySource, write: Write<'_>) -> Result<Written> {
        let mut call = copy_source(self.put_call(write, None)?, from)?.header("x-amz-metadata-directive", "REPLACE")?;
        if !write.attributes.tags.is_empty() {
            call = call.header("x-amz-tagging-directive", "REPLACE")?;
        }
        let aws = self.client.endpoint.is_aws();
        if aws {
            call = call.header("x-amz-checksum-algorithm", "CRC32C")?;
        }
        let parse = |headers: &HeaderMap, body: &[u8]| {
            let [etag, crc] = xml::fields(body, "CopyObjectResult", ["ETag", "ChecksumCRC32C"])?;
            let mut written = self.written(unquote(&etag), headers)?;
            written.claims.extend(Claim::parse(Algorithm::Crc32c, &crc, Basis::Computed).filter(|_| aws));
            Ok(written)
        };
        self.client.fetch(&call, parse).await
    }

    async fn copy_part(&self, from: &CopySource, upload: &UploadId, span: &Span) -> Result<PartReply> {
        let mut call = copy_source(self.part_call(upload, span)?, from)?;
        // AWS takes no range of an object below 5 MB, not even the whole of it.
        if from.size != Some(span.size()) {
            call = call.header("x-amz-copy-source-range", content::range_header(&span.range))?;
        }
        let [etag] = self.client.fetch(&call, |_, body| xml::fields(body, "CopyPartResult", ["ETag"])).await?;
        Ok(md5_reply(unquote(&etag)))
    }
}

impl S3 {
    fn put_call<'a>(&self, write: Write<'_>, checksum: Option<Checksum>) -> Result<Call<'a>> {
        let call = Call::new(Method::PUT, &self.full_key(write.key)).attributes(write.attributes)?;
        let call = call.etag_condition(write.condition)?.encryption(&self.client.config)?;
        match checksum {
            Some(checksum) => call.header(checksum_header(checksum.algorithm), checksum.base64()),
            None => Ok(call),
        }
    }

    fn upload_call(&self, method: Method, upload: &UploadId) -> Call<'static> {
        Call::new(method, &self.full_key(&upload.key)).query("uploadId", &upload.id)
    }

    fn part_call(&self, upload: &UploadId, span: &Span) -> Result<Call<'static>> {
        self.upload_call(Method::PUT, upload)
            .query("partNumber", &span.number.to_string())
            .customer_key(&self.client.config)
    }

    pub(super) async fn send_part(
        &self,
        upload: &UploadId,
        span: &Span,
        body: ByteStream,
        forged: Option<Checksum>,
    ) -> Result<PartReply> {
        let call = self.part_call(upload, span)?.expecting_rejection(forged.is_some());
        let reply = |headers: &HeaderMap, _: &[u8]| Ok(md5_reply(etag(headers)));
        if upload.check != Check::Crc32c {
            return self.client.fetch_once(&call, Body::stream(body, span.size()), reply).await;
        }
        let (call, body, sent) = chunked::frame(call, body, span.size(), forged)?;
        let reply = self.client.fetch_once(&call, body, reply).await?;
        Ok(PartReply { confirmed: *sent.lock(), ..reply })
    }

    fn written(&self, etag: &str, headers: &HeaderMap) -> Result<Written> {
        if etag.is_empty() {
            return Err(malformed("a write was answered with no ETag"));
        }
        Ok(Written { version: etag.into(), claims: self.etag_claim(etag, Some(headers)).into_iter().collect() })
    }

    /// The uploads in progress for one key, or none if we may not ask. MinIO finds none by a shorter prefix.
    pub(super) async fn uploads(&self, key: &str) -> Result<Vec<UploadId>> {
        let full_key = self.full_key(key);
        let call = Call::new(Method::GET, "").query("uploads", "").query("prefix", &full_key);
        let uploads = match self
            .client
            .fetch(&call, |_, body| xml::records(body, "Result", "Upload", ["Key", "UploadId"]))
            .await
        {
            Err(error) if matches!(error.kind(), ErrorKind::Denied | ErrorKind::Unsupported | ErrorKind::NotFound) => {
                Vec::new()
            }
            uploads => uploads?,
        };
        let ours = uploads.into_iter().filter(|[listed, _]| *listed == full_key);
        Ok(ours.map(|[_, id]| UploadId { key: key.into(), id, check: Check::Nothing }).collect())
    }
}

fn md5_reply(etag: &str) -> PartReply {
    PartReply { etag: etag.into(), confirmed: Checksum::from_hex(Algorithm::Md5, etag) }
}

fn copy_source<'a>(call: Call<'a>, from: &CopySource) -> Result<Call<'a>> {
    let call = call.header("x-amz-copy-source", &from.path)?.server_work();
    let call = call.header("x-amz-copy-source-if-match", quoted(&from.version))?;
    match &from.customer_key {
        Some(key) => call.key_headers("x-amz-copy-source-", key),
        None => Ok(call),
    }
}

//! Names that are legal in S3, but that stores built on a file tree change, hide or empty while answering 200.

use futures_util::future::try_join_all;

use super::{S3, probe::accepted};
use crate::*;

const MAX_KEY_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(super) enum Quirk {
    EmptySegment,
    Dot,
    DotDot,
    Backslash,
    ControlCharacter,
    FolderWithBytes,
    SeaweedUploads,
    SeaweedVersions,
    MinioFolder,
    FileAndFolder,
}

impl Quirk {
    pub const ALL: [Self; 10] = [
        Self::EmptySegment,
        Self::Dot,
        Self::DotDot,
        Self::Backslash,
        Self::ControlCharacter,
        Self::FolderWithBytes,
        Self::SeaweedUploads,
        Self::SeaweedVersions,
        Self::MinioFolder,
        Self::FileAndFolder,
    ];

    fn shows_in(self, key: &str, size: u64) -> bool {
        let segment = |wanted: &str| key.contains(wanted) && key.split('/').any(|segment| segment == wanted);
        match self {
            Self::EmptySegment => key.starts_with('/') || key.contains("//"),
            Self::Dot => segment("."),
            Self::DotDot => segment(".."),
            Self::Backslash => key.contains('\\'),
            Self::ControlCharacter => key.bytes().any(|b| b.is_ascii_control()),
            Self::FolderWithBytes => size > 0 && key.ends_with('/'),
            Self::SeaweedUploads => segment(".uploads"),
            Self::SeaweedVersions => key.contains(".versions/"),
            Self::MinioFolder => key.ends_with("__XLDIR__"),
            Self::FileAndFolder => false,
        }
    }

    /// Names that show the quirk, and how to describe it.
    fn samples(self) -> (&'static [&'static str], &'static str) {
        match self {
            Self::EmptySegment => (&["a//b"], "with two slashes in a row"),
            Self::Dot => (&["a/./b"], "with `.` between slashes"),
            Self::DotDot => (&["a/../b"], "with `..` between slashes"),
            Self::Backslash => (&["a\\b"], "with a backslash"),
            Self::ControlCharacter => (&["a\t\u{1}b"], "with a control character"),
            Self::FolderWithBytes => (&["a/"], "that ends in a slash yet has content"),
            Self::SeaweedUploads => (&[".uploads/b"], "with a folder called .uploads"),
            Self::SeaweedVersions => (&["a.versions/b"], "with a folder that ends in .versions"),
            Self::MinioFolder => (&["a__XLDIR__"], "that ends in __XLDIR__"),
            Self::FileAndFolder => (&["a", "a/b"], "that is also a folder"),
        }
    }
}

pub(super) fn is_odd(full_key: &str) -> bool {
    full_key.len() > MAX_KEY_BYTES || Quirk::ALL.iter().any(|quirk| quirk.shows_in(full_key, 0))
}

impl S3 {
    pub(super) async fn check_key(&self, full_key: &str, size: u64) -> Result<()> {
        if full_key.len() > MAX_KEY_BYTES {
            return Err(Error::failed(format!("the target cannot hold a name of more than {MAX_KEY_BYTES} bytes")));
        }
        for quirk in Quirk::ALL.into_iter().filter(|quirk| quirk.shows_in(full_key, size)) {
            if !Box::pin(self.keeps(quirk)).await? {
                return Err(Error::failed(format!("the target cannot hold a name {}", quirk.samples().1))
                    .hint("rename it at the source, or leave it out with --exclude"));
            }
        }
        Ok(())
    }

    pub(super) async fn find_clash(&self, key: &str) -> Result<bool> {
        if self.client.endpoint.is_aws() {
            return Ok(false);
        }
        if !key.is_empty() && !key.ends_with('/') {
            return Ok(!self.list_page(&format!("{key}/"), &Position::Start).await?.entries.is_empty());
        }
        let (bucket, path) = (Self { prefix: String::new(), ..self.clone() }, self.full_key(key));
        let folders = path.match_indices('/').map(|(slash, _)| &path[..slash]).filter(|folder| !folder.is_empty());
        let found = try_join_all(folders.map(|folder| bucket.stat(folder))).await?;
        let Some(file) = found.into_iter().flatten().next() else { return Ok(false) };
        // The probe must go beside that object: beneath it, the probe itself would do the harm.
        let prefix = file.entry.key[..file.entry.key.rfind('/').map_or(0, |slash| slash + 1)].into();
        Self { prefix, ..bucket }.keeps(Quirk::FileAndFolder).await.map(|_| true)
    }

    pub(super) async fn keeps(&self, quirk: Quirk) -> Result<bool> {
        if self.client.endpoint.is_aws() {
            return Ok(true);
        }
        self.findings.quirks[quirk as usize].get_or_try_init(|| self.try_samples(quirk)).await.copied()
    }

    async fn try_samples(&self, quirk: Quirk) -> Result<bool> {
        let folder = self.probe_key(&format!("{}/", quirk as usize));
        let keys: Vec<_> = quirk.samples().0.iter().map(|name| format!("{folder}{name}")).collect();
        let mut written = Vec::new();
        for key in &keys {
            written.extend(accepted(self.put_sample(key, &Condition::Any, None).await)?.map(|()| key));
        }
        let listed = accepted(self.list_page(&folder, &Position::Start).await)?.unwrap_or_default().entries;
        let kept = keys.iter().all(|key| listed.iter().any(|entry| entry.key == *key && entry.size != Some(0)));
        // Backwards, since a store may not give up a file while it is also a folder.
        for key in written.into_iter().rev().chain(listed.iter().map(|entry| &entry.key)) {
            self.remove_probe(key, true).await;
        }
        Ok(kept)
    }
}

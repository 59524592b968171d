//! How an object must be cut so that the target gives it the ETag that applications expect.

use store::{
    Entry, Error, Info, MAX_PARTS, MAX_WHOLE_COPY, Nature, PART_SIZES, Result, Source,
    checksum::{Algorithm, composite},
};

use crate::{
    digest::{Recipe, SMALL_BYTES, find_part_size, part_size_for},
    reader::Reader,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EtagLayout {
    /// Objects of this size or more go in parts of it, and smaller ones whole, as with the AWS CLI.
    Parts(u64),
    /// Each object is cut as it is at the source.
    Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cut {
    Whole,
    Parts(u64),
}

impl EtagLayout {
    /// `None` if the source has no layout to keep.
    pub(crate) async fn cut(self, source: &dyn Source, entry: &Entry) -> Result<Option<Cut>> {
        let size = entry.size.unwrap_or_default();
        let parts = entry.version.rsplit_once('-').and_then(|(_, parts)| parts.parse::<u32>().ok());
        let cut = match (self, parts) {
            _ if size == 0 => Cut::Whole,
            (Self::Parts(part_size), _) if size < part_size => Cut::Whole,
            // The AWS CLI doubles the size until the parts are few enough.
            (Self::Parts(part_size), _) => {
                Cut::Parts(part_size * size.div_ceil(part_size * MAX_PARTS).next_power_of_two())
            }
            (Self::Source, _) if source.nature() != Nature::Bucket => return Ok(None),
            (Self::Source, None) => Cut::Whole,
            (Self::Source, Some(..=1)) => Cut::Parts(size.max(*PART_SIZES.start())),
            (Self::Source, Some(parts)) => Cut::Parts(find_part_size(source, entry, parts).await?.unwrap_or_default()),
        };
        match cut {
            Cut::Whole if size <= MAX_WHOLE_COPY => Ok(Some(cut)),
            Cut::Parts(part_size) if PART_SIZES.contains(&part_size) => Ok(Some(cut)),
            _ => Err(Error::failed("its layout is unknown, or not one that the target allows")
                .hint("give --etag-part-size a size")),
        }
    }
}

/// The ETag that a store which makes them from MD5s will give the object. It reads the object.
pub(crate) async fn predict(reader: &Reader, entry: &Entry, layout: Option<EtagLayout>) -> Result<String> {
    let size = entry.size.unwrap_or_default();
    let usual = || if size <= SMALL_BYTES { Cut::Whole } else { Cut::Parts(part_size_for(size)) };
    let is_multipart = reader.source.nature() == Nature::Bucket && entry.version.contains('-');
    // With no layout given, a copy keeps the source's parts.
    let layout = layout.or((is_multipart && size > SMALL_BYTES).then_some(EtagLayout::Source));
    let cut = match layout {
        Some(layout) => layout.cut(&*reader.source, entry).await?.unwrap_or_else(usual),
        None => usual(),
    };
    let info = Info { entry: entry.clone(), ranged: true, ..Info::default() };
    let recipe = match cut {
        Cut::Whole => Recipe { whole: vec![Algorithm::Md5], ..Recipe::default() },
        Cut::Parts(part_size) => {
            Recipe { each_part: vec![Algorithm::Md5], part_size: Some(part_size), ..Recipe::default() }
        }
    };
    let digest = reader.survey(&info, &recipe).await?;
    let etag = match cut {
        Cut::Whole => digest.whole.get(Algorithm::Md5).map(|md5| md5.hex()),
        Cut::Parts(_) => {
            composite(Algorithm::Md5, &digest.parts).map(|md5| format!("{}-{}", md5.hex(), digest.parts.len()))
        }
    };
    etag.ok_or_else(|| Error::failed("internal fault: an MD5 was not computed"))
}

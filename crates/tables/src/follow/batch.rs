//! The changes to one table since the last write, reduced to what each row ends as.

use std::collections::HashMap;

use endpoint::{Database, Image, Row, Rows, Writer};
use store::Result;

use crate::{
    copy::{Delivery, Manner},
    link::{Link, Side},
};

enum Fate {
    Put(Image),
    Delete(Vec<u8>),
    /// For a table with no key: how many more or fewer of this row there are.
    Count(Vec<u8>, i64),
}

#[derive(Default)]
pub(super) struct Batch {
    is_truncated: bool,
    fates: HashMap<Vec<u8>, Fate>,
}

/// Takes these columns of `image` from `other`.
fn fill_in(image: &mut Image, other: Row<'_>, is_taken: impl Fn(usize) -> bool) {
    let (taken, mut row) = (Vec::from_iter(image.unknown.extract_if(.., |index| is_taken(*index))), Rows::default());
    let cells: Vec<_> = image
        .row()
        .cells()
        .enumerate()
        .map(|(index, cell)| if taken.contains(&index) { other.cell(index) } else { cell })
        .collect();
    row.push_cells(cells.into_iter());
    image.row = row.bytes().into();
}

/// The images of a change, if they say enough to tell which rows it touched.
pub(crate) fn identifiable(
    link: &Link,
    old: Option<Image>,
    mut new: Option<Image>,
) -> Option<(Option<Image>, Option<Image>)> {
    let is_needed = |index: usize| !link.is_keyed() || link.key.contains(&index);
    if let Some((new, old)) = new.as_mut().filter(|new| !new.unknown.is_empty()).zip(old.as_ref()) {
        fill_in(new, old.row(), |index| is_needed(index) && !old.unknown.contains(&index));
    }
    old.iter().chain(&new).all(|image| !image.unknown.iter().copied().any(is_needed)).then_some((old, new))
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        !self.is_truncated && self.fates.is_empty()
    }

    pub fn truncate(&mut self) {
        *self = Self { is_truncated: true, ..Self::default() };
    }

    pub fn add(&mut self, link: &Link, old: Option<Image>, new: Option<Image>) {
        for (image, is_new) in [(old, false), (new, true)] {
            let Some(image) = image else { continue };
            let identity = link.identity(Side::Source, image.row());
            if link.is_keyed() {
                self.fates.insert(identity, if is_new { Fate::Put(image) } else { Fate::Delete(image.row) });
            } else if link.admits(image.row())
                && let Fate::Count(_, count) = self.fates.entry(identity).or_insert(Fate::Count(image.row, 0))
            {
                *count += if is_new { 1 } else { -1 };
            }
        }
    }

    /// The source must by now show every change in it.
    pub async fn apply(
        self,
        source: &dyn Database,
        writer: &mut dyn Writer,
        delivery: &mut Delivery<'_>,
    ) -> Result<()> {
        let link = delivery.link;
        let (mut puts, mut gone, mut partial) = (Rows::default(), Rows::default(), Vec::new());
        let mut fates = Vec::from_iter(self.fates);
        // In the order of their keys, neighbours share the pages of an index.
        fates.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        for (identity, fate) in fates {
            match fate {
                Fate::Put(image) if image.unknown.is_empty() => puts.push(image.row()),
                Fate::Put(image) => partial.push((identity, image)),
                Fate::Delete(row) => link.put_key(Side::Source, Side::Target, Row(&row), &mut gone),
                Fate::Count(row, count) if count > 0 => (0..count).for_each(|_| puts.push(Row(&row))),
                Fate::Count(row, count) => {
                    (count..0).for_each(|_| gone.append(&link.convert(&[Row(&row)].into_iter().collect()).rows))
                }
            }
        }
        if self.is_truncated {
            writer.clear(&link.target).await?;
        }
        writer.delete(&link.target, &link.key, &gone).await?;
        delivery.write(writer, &puts, Manner::Replace).await?;
        // Few at a time at first, since what the stream left out is large.
        let (mut rest, mut count) = (&mut partial[..], 16);
        while !rest.is_empty() {
            let images;
            (images, rest) = rest.split_at_mut(count.min(rest.len()));
            let rows = complete(link, source, writer, images).await?;
            count = if rows.bytes().len() < 4 << 20 { 2 * count } else { count.div_ceil(2) };
            delivery.write(writer, &rows, Manner::Replace).await?;
        }
        Ok(())
    }
}

/// Reads what the stream left out. A row that the source has since deleted has it from the target, if from anywhere.
async fn complete(
    link: &Link,
    source: &dyn Database,
    writer: &mut dyn Writer,
    images: &mut [(Vec<u8>, Image)],
) -> Result<Rows> {
    let mut rows = Rows::default();
    for side in [Side::Source, Side::Target] {
        let (table, mut keys) = (link.table(side), Rows::default());
        images
            .iter()
            .filter(|(_, image)| !image.unknown.is_empty())
            .for_each(|(_, image)| link.put_key(Side::Source, side, image.row(), &mut keys));
        let found = match side {
            Side::Source => source.fetch(table, &link.key, &keys).await?,
            Side::Target => writer.fetch(table, &link.key, &keys).await?,
        };
        let found: HashMap<_, _> = found.iter().map(|row| (link.identity(side, row), row)).collect();
        let is_alike = |index: usize| {
            table.columns.get(index).is_some_and(|column| column.kind == link.source.columns[index].kind)
        };
        for (identity, image) in images.iter_mut().filter(|(_, image)| !image.unknown.is_empty()) {
            found.get(identity).into_iter().for_each(|&row| fill_in(image, row, is_alike));
            image.unknown.is_empty().then(|| rows.push(image.row()));
        }
    }
    Ok(rows)
}

//! Reading Parquet, a row group at a time.

use std::{any::Any, collections::VecDeque, fs::File, os::unix::fs::FileExt, sync::Arc};

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
    },
    basic::{ConvertedType, LogicalType},
    file::metadata::ParquetMetaDataReader,
};
use store::{
    Entry, Error, ErrorKind, ReadOptions, Result, Store,
    checksum::{Algorithm, Checksums, Hasher},
    local::Local,
};

use super::{Supply, arrow, dump::Manifest, parquet_out::TABLE_KEY, supplies};
use crate::{sink::Sink, *};

const CACHED_FOOTERS: usize = 8;
const BATCH_BYTES: u64 = 256 << 10;

pub(super) struct Footer {
    metadata: ArrowReaderMetadata,
    /// Each field as the file has it.
    fields: Vec<Column>,
    /// The same, or what they were written from.
    pub table: Table,
}

#[derive(Default)]
pub(super) struct Footers(Mutex<VecDeque<(String, Arc<Footer>)>>);

fn unreadable(error: impl std::fmt::Display) -> Error {
    Error::failed(format!("not readable as Parquet: {error}"))
}

/// Into a scratch file, at the same offsets.
pub(super) async fn download(
    store: &Arc<dyn Store>,
    key: &str,
    options: ReadOptions<'_>,
    sums: &[Algorithm],
) -> Result<(File, Checksums)> {
    let attempt = || async {
        let (file, mut offset) = (tempfile::tempfile()?, options.range.as_ref().map_or(0, |range| range.start));
        let store::Download { info, mut body } = store.read(key, options.clone()).await?;
        let mut hasher = Hasher::new(sums.iter().copied(), info.entry.size.unwrap_or_default());
        while let Some(chunk) = body.try_next().await? {
            file.write_all_at(&chunk, offset)?;
            offset += chunk.len() as u64;
            hasher.update(&chunk).await;
        }
        Ok((file, hasher.finish().await))
    };
    store.context().retry.run(attempt).await
}

impl Footers {
    pub async fn of(&self, store: &Arc<dyn Store>, entry: &Entry) -> Result<Arc<Footer>> {
        let name = format!("{} {}", entry.key, entry.version);
        if let Some((_, footer)) = self.0.lock().iter().find(|(cached, _)| *cached == name) {
            return Ok(footer.clone());
        }
        let footer = Arc::new(Footer::read(store, entry).await?);
        let mut cache = self.0.lock();
        cache.push_front((name, footer.clone()));
        cache.truncate(CACHED_FOOTERS);
        Ok(footer)
    }
}

impl Footer {
    async fn read(store: &Arc<dyn Store>, entry: &Entry) -> Result<Self> {
        let (size, cut) =
            (entry.size.unwrap_or_default(), || unreadable("it does not end as Parquet does; it may be cut short"));
        let tail = async |length: u64| {
            let options = ReadOptions {
                range: Some(size.checked_sub(length).ok_or_else(cut)?..size),
                version: Some(&entry.version),
            };
            Result::<_>::Ok(store::collect(store.read(&entry.key, options).await?.body).await?.concat())
        };
        let length = tail(8)
            .await?
            .strip_suffix(b"PAR1")
            .and_then(|length| length.try_into().ok())
            .map(u32::from_le_bytes)
            .ok_or_else(cut)?;
        let metadata = ParquetMetaDataReader::decode_metadata(&tail(u64::from(length) + 8).await?[..length as usize])
            .map_err(unreadable)?;
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let metadata = ArrowReaderMetadata::try_new(metadata.into(), options).map_err(unreadable)?;
        let declared = metadata.parquet_schema().root_schema().get_fields().iter().map(|field| field.get_basic_info());
        let field = |(field, declared): (&arrow_schema::FieldRef, &parquet::schema::types::BasicTypeInfo)| {
            let column = arrow::column(field)?;
            let kind = match (declared.logical_type_ref(), declared.converted_type()) {
                (Some(LogicalType::Uuid), _) => Kind::Uuid,
                (_, ConvertedType::JSON) => Kind::Json,
                (_, ConvertedType::ENUM) => Kind::Text,
                _ => column.kind,
            };
            Ok(Column { kind, ..column })
        };
        let fields = metadata.schema().fields().iter().zip(declared).map(field).collect::<Result<Vec<_>>>()?;
        let mut pairs = metadata.metadata().file_metadata().key_value_metadata().into_iter().flatten();
        let ours = pairs
            .find(|pair| pair.key == TABLE_KEY)
            .and_then(|pair| Manifest::parse(pair.value.as_ref()?.as_bytes()).ok());
        // Another tool may have changed the columns, and kept our note of them.
        let is_current = |table: &Table| table.columns.iter().map(|it| &it.name).eq(fields.iter().map(|it| &it.name));
        let table = ours
            .map(|manifest| manifest.table)
            .filter(is_current)
            .unwrap_or(Table { columns: fields.clone(), ..Table::default() });
        Ok(Self { metadata, fields, table })
    }

    /// The rows and bytes of each.
    pub fn groups(&self) -> impl Iterator<Item = (u64, u64)> {
        self.metadata
            .metadata()
            .row_groups()
            .iter()
            .map(|group| (group.num_rows() as u64, group.total_byte_size() as u64))
    }
}

pub(super) async fn read(
    store: &Arc<dyn Store>,
    entry: &Entry,
    footer: Arc<Footer>,
    group: usize,
    table: &Table,
    skip: u64,
) -> Result<RowStream> {
    let names: Vec<_> = footer.fields.iter().map(|field| field.name.clone()).collect();
    let (supplies, columns) = (supplies(table, &names, &entry.key)?, table.columns.clone());
    let (rows, bytes) = footer.groups().nth(group).ok_or_else(|| unreadable("a row group is missing"))?;
    let file = match (&**store as &dyn Any).downcast_ref::<Local>() {
        Some(local) => {
            let file = File::open(local.path().join(&entry.key))?;
            let is_same = store.stat(&entry.key).await?.is_some_and(|info| info.entry.version == entry.version);
            is_same
                .then_some(file)
                .ok_or_else(|| Error::new(ErrorKind::Changed, "it changed while it was being read"))?
        }
        None => {
            let spans = footer.metadata.metadata().row_group(group).columns().iter().map(|column| column.byte_range());
            let range = spans
                .map(|(start, length)| start..start + length)
                .reduce(|all, it| all.start.min(it.start)..all.end.max(it.end));
            download(store, &entry.key, ReadOptions { range, version: Some(&entry.version) }, &[]).await?.0
        }
    };
    Ok(Sink::stream_blocking(move |sink| {
        let mut used: Vec<_> =
            supplies.iter().filter_map(|it| if let Supply::Field(index) = it { Some(*index) } else { None }).collect();
        used.sort();
        used.dedup();
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, footer.metadata.clone());
        let mask = ProjectionMask::roots(builder.parquet_schema(), used.iter().copied());
        let builder = builder.with_projection(mask).with_row_groups(vec![group]).with_offset(skip as usize);
        let batch_rows = (BATCH_BYTES * rows / bytes.max(1)).clamp(16, 2048);
        let (mut scratch, mut count) = (Rows::default(), skip);
        for batch in builder.with_batch_size(batch_rows as usize).build().map_err(unreadable)? {
            let batch = batch.map_err(unreadable)?;
            let reader = |supply: &'_ Supply| match supply {
                Supply::Field(index) => {
                    let kind = footer.fields[*index].kind;
                    (arrow::reader(batch.column(used.partition_point(|it| it < index)), kind), Some(kind))
                }
                Supply::Constant(row) => {
                    let row = row.clone();
                    (
                        Box::new(move |_, out: &mut Rows| {
                            out.put_cell(row.get(0).cell(0));
                            Ok(())
                        }) as arrow::Reader<'_>,
                        None,
                    )
                }
            };
            let readers: Vec<_> = supplies.iter().map(reader).collect();
            for row in 0..batch.num_rows() {
                count += 1;
                sink.rows.begin_row(columns.len());
                for (column, (read, kind)) in columns.iter().zip(&readers) {
                    let put = match kind.filter(|kind| *kind != column.kind) {
                        None => read(row, &mut sink.rows),
                        Some(kind) => {
                            scratch.truncate(0);
                            scratch.begin_row(1);
                            read(row, &mut scratch).and_then(|()| {
                                column.put(Engine::Files, kind, Row(scratch.bytes()).cell(0), &mut sink.rows)
                            })
                        }
                    };
                    put.map_err(|misfit| {
                        Error::usage(format!("row {count} of group {group}: {} {misfit}", column.name))
                    })?;
                }
                sink.rows.end_row();
                sink.pass_on_blocking()?;
            }
        }
        if count == rows { Ok(()) } else { Err(unreadable(format!("a row group has {count} rows of its {rows}"))) }
    }))
}

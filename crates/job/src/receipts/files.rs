use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use rows::parquet::{Table, Texts, Values};
use serde::{Deserialize, Serialize};
use store::{
    Condition, Error, ErrorKind, Result, Store,
    checksum::{Algorithm, Checksum},
    proven,
};
use tokio::sync::Mutex;

use tokio::task::JoinHandle;

use super::{Problem, Receipt, Stamp};
use crate::{FORMAT, frame, journal::read_checked};

const ROWS_PER_FILE: usize = 32_768;
const TEXT_BYTES_PER_FILE: usize = 12 << 20;
const CACHED_FILES: usize = 2;
const TEXT_COLUMNS: [&str; 6] = ["key", "source", "outcome", "reason", "task", "worker"];
const NUMBER_COLUMNS: [&str; 5] = ["size", "count", "pass", "attempt", "time"];

/// One Parquet file. Files are in key order, and only a key that several sources share can span two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReceiptFile {
    pub name: String,
    first_key: String,
    pub last_key: String,
    pub newest_pass: u32,
    pub rows: u64,
    pub has_problems: bool,
    checksum: Checksum,
}

impl ReceiptFile {
    fn check(&self, bytes: Bytes) -> Result<Bytes> {
        match Checksum::of(Algorithm::Crc32c, &bytes) == self.checksum {
            true => Ok(bytes),
            false => {
                Err(Error::new(ErrorKind::Corrupt, "these receipts are damaged").hint("move the job's folder away"))
            }
        }
    }

    pub fn problems_name(&self) -> String {
        self.name.replace(".parquet", ".problems")
    }
}

/// A file's rows, column by column. Only those that are asked for become receipts.
#[derive(Default)]
struct Rows {
    texts: [Texts; TEXT_COLUMNS.len()],
    numbers: [Vec<i64>; NUMBER_COLUMNS.len()],
    details: Vec<Texts>,
}

impl Rows {
    fn len(&self) -> usize {
        self.numbers[0].len()
    }

    fn push(&mut self, receipt: &Receipt) {
        let Receipt { key, source, outcome, reason, count, size, details, stamp, time_micros } = receipt;
        let texts: [&str; _] = [key, source, outcome, reason, &stamp.task, &stamp.worker];
        self.texts.iter_mut().zip(texts).for_each(|(column, text)| column.push(text));
        let numbers = [*size as i64, *count as i64, stamp.pass.into(), stamp.attempt.into(), *time_micros];
        self.numbers.iter_mut().zip(numbers).for_each(|(column, number)| column.push(number));
        let details = details.iter().map(String::as_str).chain(std::iter::repeat(""));
        self.details.iter_mut().zip(details).for_each(|(column, text)| column.push(text));
    }

    fn identity(&self, row: usize) -> (&str, &str) {
        (self.texts[0].get(row), self.texts[1].get(row))
    }

    fn receipt(&self, row: usize) -> Receipt {
        let [key, source, outcome, reason, task, worker] = self.texts.each_ref().map(|column| column.get(row));
        let [size, count, pass, attempt, time_micros] = self.numbers.each_ref().map(|column| column[row]);
        Receipt {
            key: key.into(),
            source: source.into(),
            outcome: outcome.into(),
            reason: reason.into(),
            count: count as u64,
            size: size as u64,
            details: self.details.iter().map(|column| column.get(row).into()).collect(),
            stamp: Stamp { pass: pass as u32, attempt: attempt as u32, task: task.into(), worker: worker.into() },
            time_micros,
        }
    }

    fn find(&self, identity: (&str, &str)) -> Option<usize> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.identity(middle) < identity { (middle + 1, high) } else { (low, middle) };
        }
        (low < self.len() && self.identity(low) == identity).then_some(low)
    }

    fn encode(self, detail_names: &[&str]) -> Result<Bytes> {
        let texts = TEXT_COLUMNS
            .into_iter()
            .zip(self.texts)
            .map(|(name, texts)| (name, if name == "key" { Values::Text(texts) } else { Values::Label(texts) }));
        let numbers = NUMBER_COLUMNS.into_iter().zip(self.numbers).map(|(name, numbers)| {
            (name, if name == "time" { Values::Time(numbers) } else { Values::Integer(numbers) })
        });
        let details = detail_names.iter().copied().zip(self.details.into_iter().map(Values::Text));
        let columns = texts.chain(numbers).chain(details).map(|(name, values)| (name.into(), values)).collect();
        Table { version: FORMAT, columns }.encode()
    }

    /// Finds columns by name, so that a kind can gain details and still read its old receipts.
    fn decode(file: Bytes, detail_names: &[&str]) -> Result<Self> {
        let table = Table::decode(file)?;
        frame::check_version(table.version)?;
        let blank = |rows| (0..rows).fold(Texts::default(), |mut texts, _| (texts.push(""), texts).1);
        let mut rows = Self { details: detail_names.iter().map(|_| blank(table.rows())).collect(), ..Self::default() };
        for (name, values) in table.columns {
            let position = |names: &[&str]| names.iter().position(|&known| known == name);
            match (values, position(&TEXT_COLUMNS), position(&NUMBER_COLUMNS), position(detail_names)) {
                (Values::Text(texts), Some(index), ..) => rows.texts[index] = texts,
                (Values::Integer(numbers), _, Some(index), _) => rows.numbers[index] = numbers,
                (Values::Text(texts), .., Some(index)) => rows.details[index] = texts,
                _ => {}
            }
        }
        Ok(rows)
    }
}

/// The compacted receipts of a job.
pub struct Receipts {
    folder: Arc<dyn Store>,
    columns: &'static [&'static str],
    files: Vec<ReceiptFile>,
    cache: Mutex<VecDeque<(usize, Arc<Rows>)>>,
}

impl Receipts {
    pub(crate) fn new(folder: Arc<dyn Store>, columns: &'static [&'static str], files: Vec<ReceiptFile>) -> Self {
        Self { folder, columns, files, cache: Mutex::default() }
    }

    /// Each key's receipt, if it has one. It is quick when successive calls go through the keys in order.
    pub async fn find(&self, source: &str, keys: &[impl AsRef<str>]) -> Result<Vec<Option<Receipt>>> {
        let mut found = Vec::with_capacity(keys.len());
        let mut current: Option<(usize, Arc<Rows>)> = None;
        for key in keys.iter().map(AsRef::as_ref) {
            let first = self.files.partition_point(|file| file.last_key.as_str() < key);
            let mut receipt = None;
            for index in (first..self.files.len()).take_while(|&index| self.files[index].first_key.as_str() <= key) {
                let rows = match &current {
                    Some((loaded, rows)) if *loaded == index => rows,
                    _ => &current.insert((index, self.load(index).await?)).1,
                };
                receipt = receipt.or_else(|| rows.find((key, source)).map(|row| rows.receipt(row)));
            }
            found.push(receipt);
        }
        Ok(found)
    }

    /// Every receipt, in key order.
    pub fn all(&self) -> impl Stream<Item = Result<Receipt>> + Send + Unpin + '_ {
        self.of_files(0..self.files.len())
    }

    /// The same, of those from `pass` or later.
    pub fn since_pass(&self, pass: u32) -> impl Stream<Item = Result<Receipt>> + Send + Unpin + '_ {
        let files = (0..self.files.len()).filter(move |&index| self.files[index].newest_pass >= pass);
        let receipts = stream::iter(files).flat_map(|index| self.of_files(index..index + 1));
        receipts.try_filter(move |receipt| std::future::ready(receipt.stamp.pass >= pass))
    }

    /// The same, from the first key that is greater than `key`.
    pub fn after<'a>(&'a self, key: &'a str) -> impl Stream<Item = Result<Receipt>> + Send + Unpin + 'a {
        let first = self.files.partition_point(|file| file.last_key.as_str() <= key);
        self.of_files(first..self.files.len()).try_filter(move |receipt| std::future::ready(receipt.key.as_str() > key))
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The Parquet files, as locations.
    pub fn locations(&self) -> Vec<String> {
        self.files.iter().map(|file| format!("{}{}", self.folder.address().root, file.name)).collect()
    }

    /// Each file's name, number of rows and SHA-256.
    pub async fn digests(&self) -> Result<Vec<(String, u64, Checksum)>> {
        let mut digests = Vec::new();
        for file in &self.files {
            let digest = |bytes: Bytes| file.check(bytes).map(|bytes| Checksum::of(Algorithm::Sha256, &bytes));
            digests.push((file.name.clone(), file.rows, read_checked(&*self.folder, &file.name, digest).await?));
        }
        Ok(digests)
    }

    /// A Parquet file with the columns of these receipts, and no rows.
    pub fn empty_file(&self) -> Result<Bytes> {
        Rows { details: self.columns.iter().map(|_| Texts::default()).collect(), ..Rows::default() }
            .encode(self.columns)
    }

    pub(super) fn of_files(
        &self,
        files: std::ops::Range<usize>,
    ) -> impl Stream<Item = Result<Receipt>> + Send + Unpin + '_ {
        let receipts = |rows: Arc<Rows>| stream::iter((0..rows.len()).map(move |row| Ok(rows.receipt(row))));
        stream::iter(files).then(|index| self.load(index)).map_ok(receipts).try_flatten().boxed()
    }

    async fn load(&self, index: usize) -> Result<Arc<Rows>> {
        let mut cache = self.cache.lock().await;
        if let Some((_, rows)) = cache.iter().find(|(cached, _)| *cached == index) {
            return Ok(rows.clone());
        }
        let file = &self.files[index];
        let decode = |bytes| Rows::decode(file.check(bytes)?, self.columns);
        let rows = Arc::new(read_checked(&*self.folder, &file.name, decode).await?);
        cache.push_front((index, rows.clone()));
        cache.truncate(CACHED_FILES);
        Ok(rows)
    }
}

type Encoded = (ReceiptFile, Bytes, Vec<Problem>);

/// Writes receipts that come in key order.
pub(super) struct Writer<'a> {
    folder: &'a dyn Store,
    columns: &'static [&'static str],
    generation: u64,
    rows: Rows,
    problem_outcomes: &'a [String],
    problems: Vec<Problem>,
    text_bytes: usize,
    /// The last file, which another thread encodes while the next is gathered.
    encoding: Option<JoinHandle<Result<Encoded>>>,
    files: Vec<ReceiptFile>,
}

impl<'a> Writer<'a> {
    pub fn new(
        folder: &'a dyn Store,
        columns: &'static [&'static str],
        generation: u64,
        problem_outcomes: &'a [String],
    ) -> Self {
        let (rows, problems, text_bytes, encoding, files) = Default::default();
        Self { folder, columns, generation, rows, problem_outcomes, problems, text_bytes, encoding, files }
    }

    pub async fn push(&mut self, receipt: &Receipt) -> Result<()> {
        self.rows.details.resize_with(self.columns.len(), Texts::default);
        self.rows.push(receipt);
        if self.problem_outcomes.contains(&receipt.outcome) {
            self.problems.push(Problem::new(receipt, &receipt.stamp.worker, receipt.stamp.pass));
        }
        self.text_bytes += super::compact::text_bytes(receipt);
        if self.rows.len() >= ROWS_PER_FILE || self.text_bytes >= TEXT_BYTES_PER_FILE {
            self.write_file().await
        } else {
            Ok(())
        }
    }

    /// Takes over a file that comes next in key order, as it is.
    pub async fn reuse(&mut self, file: &ReceiptFile) -> Result<()> {
        self.flush().await?;
        self.files.push(file.clone());
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Vec<ReceiptFile>> {
        self.flush().await?;
        Ok(self.files)
    }

    async fn flush(&mut self) -> Result<()> {
        self.write_file().await?;
        self.store_encoded().await
    }

    async fn write_file(&mut self) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        let Some(last) = rows.len().checked_sub(1) else { return Ok(()) };
        let (first_key, last_key) = (rows.identity(0).0.into(), rows.identity(last).0.into());
        self.store_encoded().await?;
        let name = format!("receipts/{:012}-{:06}.parquet", self.generation, self.files.len());
        let newest_pass = rows.numbers[2].iter().max().map_or(0, |&pass| pass as u32);
        let (columns, problems) = (self.columns, std::mem::take(&mut self.problems));
        self.text_bytes = 0;
        self.encoding = Some(tokio::task::spawn_blocking(move || {
            let bytes = rows.encode(columns)?;
            let checksum = Checksum::of(Algorithm::Crc32c, &bytes);
            let (rows, has_problems) = (last as u64 + 1, !problems.is_empty());
            Ok((ReceiptFile { name, first_key, last_key, newest_pass, rows, has_problems, checksum }, bytes, problems))
        }));
        Ok(())
    }

    async fn store_encoded(&mut self) -> Result<()> {
        let Some(encoding) = self.encoding.take() else { return Ok(()) };
        let (file, bytes, problems) = encoding.await??;
        if file.has_problems {
            proven::put_bytes(self.folder, &file.problems_name(), frame::encode(&problems)?, &Condition::Any).await?;
        }
        proven::put_bytes(self.folder, &file.name, bytes, &Condition::Any).await?;
        self.files.push(file);
        Ok(())
    }
}

//! Reads the listing's chunks once, in key order, into the plan's files, its waves and its totals.

use futures_util::{StreamExt, TryStreamExt, stream};
use job::{Amount, Job, Report, sort::Sorter};
use store::{Condition, Entry, Error, ErrorKind, Nature, Obstacle, Result, Store, proven};

use super::{
    Costs, PlanOptions, Tally, Wave,
    access::Accesses,
    files::{Columns, Placement},
    listing::{COLUMNS, LISTED, LOCKED, OLD_VERSION, Row},
    prices::Tariffs,
};
use crate::{Places, digest::Recipe};

const ROWS_PER_FILE: usize = 100_000;
const SAMPLE_OBJECTS: usize = 200;
const MAX_WAVES: usize = 100_000;

pub(super) async fn run(
    listing: &Job,
    report: &Report,
    folder: &dyn Store,
    targets: &[Places],
    options: &PlanOptions,
    accesses: Option<Accesses>,
    tariffs: Tariffs,
) -> Result<(Tally, Costs, Vec<Wave>)> {
    let (mut chunks, mut is_in_order, mut last_key) = (Vec::new(), true, String::new());
    let receipts = listing.receipts(COLUMNS);
    let mut all = receipts.all();
    while let Some(mut receipt) = all.try_next().await? {
        if receipt.outcome == LISTED && receipt.stamp.pass == report.pass {
            is_in_order &= receipt.key > last_key;
            last_key = receipt.details.pop().unwrap_or_default();
            chunks.push(receipt.source);
        }
    }
    let read = |name: String| async move {
        job::read_checked(&**listing.folder(), &name, |file| job::decode::<(usize, Vec<Row>)>(&file)).await
    };
    let mut chunks = stream::iter(chunks).map(read).buffered(2);
    let mut assembly = Assembly {
        folder,
        places: &targets[0],
        options,
        accesses,
        tariffs,
        tally: Tally::new(),
        waves: Vec::new(),
        columns: Columns::default(),
        stamp: fastrand::u32(..),
        previous: (0, Vec::new()),
        sample: Vec::new(),
        rng: fastrand::Rng::with_seed(0),
    };
    // An inventory's files, and the pages of some stores, come in no order.
    let mut sorter = Sorter::new(&listing.scratch());
    while let Some((origin, rows)) = chunks.try_next().await? {
        for row in rows {
            if is_in_order {
                assembly.add(origin, row).await?;
            } else {
                let encoded = Vec::from(job::encode(&row)?);
                let heap_bytes = 2 * encoded.len();
                sorter.push((origin, row.entry.key, encoded), heap_bytes)?;
            }
        }
    }
    for sorted in sorter.finish()? {
        let (origin, _, row) = sorted?;
        assembly.add(origin, job::decode(&row)?).await?;
    }
    assembly.finish(report).await
}

struct Assembly<'a> {
    folder: &'a dyn Store,
    places: &'a Places,
    options: &'a PlanOptions,
    accesses: Option<Accesses>,
    tariffs: Tariffs,
    tally: Tally,
    waves: Vec<Wave>,
    columns: Columns,
    /// Keeps these files apart from an earlier plan's, which stands until this one is whole.
    stamp: u32,
    /// The source of the last row, and the keys so far that are a prefix of its key, itself last.
    previous: (usize, Vec<String>),
    sample: Vec<(usize, Entry)>,
    rng: fastrand::Rng,
}

impl Assembly<'_> {
    async fn add(&mut self, index: usize, row: Row) -> Result<()> {
        let (origin, entry) = (&self.places.origins[index], &row.entry);
        if self.previous.0 != index {
            self.write_file().await?;
            self.previous = (index, Vec::new());
        } else if self.previous.1.last() == Some(&entry.key) {
            return Ok(());
        }
        self.previous.1.retain(|earlier| entry.key.starts_with(earlier));
        let amount = Amount { items: 1, bytes: entry.size.unwrap_or_default() };
        let wave = self.wave_for(amount, &entry.key).await?;
        let last_access = self.accesses.as_mut().map(|accesses| accesses.last_of(&entry.key)).transpose()?.flatten();
        let target_class = self.options.tuning.tiering.class_of(entry, last_access);
        let refusal = if entry.obstacle.is_none() {
            self.refusal(&origin.target_key(&entry.key), entry).await
        } else {
            String::new()
        };
        self.tally.add(&origin.prefix, entry, target_class, entry.modified.max(last_access), self.options.now);
        match &entry.obstacle {
            Some(Obstacle::NotData(what)) => self.tally.add_exception("skipped", what, entry),
            Some(Obstacle::Unreadable(why)) => self.tally.add_exception("problem", why, entry),
            None if !refusal.is_empty() => self.tally.add_exception("problem", &refusal, entry),
            None => self.tariffs.add(amount.bytes, &entry.class, target_class),
        }
        self.columns
            .push(&row, &Placement { source: &origin.label, wave, target_class, last_access, refusal: &refusal });
        if self.columns.rows() >= ROWS_PER_FILE {
            self.write_file().await?;
        }
        match self.rng.usize(..self.tally.all.items as usize) {
            _ if self.sample.len() < SAMPLE_OBJECTS => self.sample.push((index, entry.clone())),
            place if place < SAMPLE_OBJECTS => self.sample[place] = (index, entry.clone()),
            _ => {}
        }
        self.previous.1.push(row.entry.key);
        Ok(())
    }

    /// Empty if the target can hold the name, or cannot be asked.
    async fn refusal(&self, target_key: &str, entry: &Entry) -> String {
        let target = &self.places.target;
        let is_under_a_file = self.previous.1.iter().any(|file| entry.key[file.len()..].starts_with('/'));
        match target.check_name(target_key, entry.size.unwrap_or_default()).await {
            Err(error) if error.is(ErrorKind::Failed) => error.to_string(),
            _ if is_under_a_file && target.holds_file_and_folder().await.is_ok_and(|holds| !holds) => {
                "the target cannot hold a file and a folder that are called the same".into()
            }
            _ => String::new(),
        }
    }

    /// An object that is larger than a wave gets one to itself.
    async fn wave_for(&mut self, amount: Amount, key: &str) -> Result<u32> {
        let limit = self.options.wave_limit;
        let has_room = |wave: &Wave| {
            wave.amount.items < limit.items && wave.amount.bytes.saturating_add(amount.bytes) <= limit.bytes
        };
        if !self.waves.last().is_some_and(has_room) {
            if self.waves.len() == MAX_WAVES {
                return Err(Error::usage(format!("that makes more than {MAX_WAVES} waves"))
                    .hint("raise --wave-size or --wave-objects"));
            }
            self.write_file().await?;
            let (number, first_key) = (self.waves.len() as u32 + 1, key.into());
            self.waves.push(Wave {
                number,
                amount: Amount::default(),
                first_key,
                last_key: String::new(),
                files: Vec::new(),
            });
        }
        Ok(self.waves.last_mut().map_or(0, |wave| {
            wave.amount += amount;
            key.clone_into(&mut wave.last_key);
            wave.number
        }))
    }

    async fn write_file(&mut self) -> Result<()> {
        let columns = std::mem::take(&mut self.columns);
        let Some(wave) = self.waves.last_mut().filter(|_| columns.rows() > 0) else { return Ok(()) };
        let name = format!("plan/{:06}-{:05}-{:08x}.parquet", wave.number, wave.files.len(), self.stamp);
        proven::put_bytes(self.folder, &name, columns.encode()?, &Condition::Any).await?;
        wave.files.push((self.previous.0, name));
        Ok(())
    }

    async fn finish(mut self, report: &Report) -> Result<(Tally, Costs, Vec<Wave>)> {
        self.write_file().await?;
        if let Some(accesses) =
            self.accesses.as_ref().filter(|accesses| accesses.matched == 0 && self.tally.all.items > 0)
        {
            return Err(Error::usage("it gives a last access for none of the source's keys")
                .at(&accesses.location)
                .hint("give a table whose header has the columns key and last_access"));
        }
        if self.options.inventory.is_some() && self.tally.all.items == 0 {
            return Err(
                Error::failed("the inventory has no object beneath the source").hint("check the source's prefix")
            );
        }
        let counted = |outcome| report.totals.outcomes.get(outcome).copied().unwrap_or_default();
        let (sampled, unproven, locked) = self.look_at_sample().await?;
        let all = self.tally.all;
        let scale = |part: u64, of: u64, all: u64| (part as f64 / of.max(1) as f64 * all as f64).round() as u64;
        let scaled = |part: Amount| Amount {
            items: scale(part.items, sampled.items, all.items),
            bytes: scale(part.bytes, sampled.bytes, all.bytes),
        };
        let tally = &mut self.tally;
        (tally.old_versions, tally.sampled, tally.second_read) =
            (counted(OLD_VERSION), sampled.items, scaled(unproven));
        tally.locked_is_estimate = counted(LOCKED).items == 0 && sampled.items > 0 && sampled.items < all.items;
        tally.locked = if counted(LOCKED).items > 0 { counted(LOCKED) } else { scaled(locked) };
        tally.finish();
        let costs = self.tariffs.finish(all, tally.second_read, tally.old_versions);
        Ok((self.tally, costs, self.waves))
    }

    /// Returns all that was looked at, what has no usable checksum, and what is locked.
    async fn look_at_sample(&self) -> Result<(Amount, Amount, Amount)> {
        let look = |place: usize| async move {
            let (origin, entry) = &self.sample[place];
            let source = &*self.places.origins[*origin].source;
            let Some(info) = (if source.nature() == Nature::Bucket { source.stat(&entry.key).await? } else { None })
            else {
                return Ok(None);
            };
            let mut recipe = Recipe::default();
            recipe.add_proof_of(source, &info.entry).await?;
            let has_checksum = !recipe.whole.is_empty() || !recipe.each_part.is_empty();
            Ok::<_, Error>(Some((
                Amount { items: 1, bytes: entry.size.unwrap_or_default() },
                !has_checksum,
                !info.attributes.lock.is_empty(),
            )))
        };
        let mut looks = stream::iter(0..self.sample.len()).map(look).buffer_unordered(64);
        let [mut sampled, mut unproven, mut locked] = [Amount::default(); 3];
        while let Some(looked) = looks.next().await {
            // One that cannot be looked at only makes the sample smaller, unless none can.
            let Some((amount, is_unproven, is_locked)) =
                looked.or_else(|error| if crate::batch::is_fatal(&error) { Err(error) } else { Ok(None) })?
            else {
                continue;
            };
            sampled += amount;
            unproven += if is_unproven { amount } else { Amount::default() };
            locked += if is_locked { amount } else { Amount::default() };
        }
        Ok((sampled, unproven, locked))
    }
}

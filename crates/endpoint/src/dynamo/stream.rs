//! Following through DynamoDB Streams. They have no position of their own, so a mark is a time on this machine's clock.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    time::{Duration, Instant, SystemTime},
};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use store::{Error, ErrorKind, Result};

use super::{REQUESTS_IN_FLIGHT, elements, put_item};
use crate::{change::Outlet, *};

const SECOND: u64 = 1_000_000;
const KEPT_MICROS: u64 = 24 * 3600 * SECOND;
/// A record's time is rounded down, and is by another clock. To apply older changes again is harmless.
const START_MARGIN_MICROS: u64 = 360 * SECOND;
/// How long a write may take to reach the stream.
const DELAY_MICROS: u64 = SECOND;
/// A shard can give empty pages with records still to come.
const EMPTY_PAGES_AT_THE_END: u32 = 4;
const POLL_INTERVAL: Duration = Duration::from_millis(250);
const SHARD_REFRESH: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Token {
    stream: String,
    /// Records from before this are passed over.
    since: u64,
    /// The last sequence number that was read of each shard, or `None` if it was read to its end.
    shards: BTreeMap<String, Option<String>>,
}

#[derive(Default)]
struct Shard {
    iterator: Option<String>,
    empty_pages: u32,
    reached: u64,
}

fn now_micros() -> u64 {
    jiff::Timestamp::now().as_microsecond() as u64
}

fn lost(cause: &str) -> Error {
    Error::failed(cause).hint(START_OVER)
}

impl Token {
    fn at(&self, mark: u64) -> Cursor {
        Cursor { mark, token: json!(self).to_string() }
    }
}

impl Dynamo {
    async fn stream_name(&self) -> Result<Option<String>> {
        let table = self.description().await?;
        Ok(table["LatestStreamArn"]
            .as_str()
            .filter(|_| table["StreamSpecification"]["StreamEnabled"] == true)
            .map(Into::into))
    }
}

#[async_trait]
impl Capture for Dynamo {
    async fn preflight(&self, _: &[Table]) -> Result<Vec<String>> {
        let Some(stream) = self.stream_name().await? else {
            return Ok(vec![format!(
                "the table has no stream; run aws dynamodb update-table --table-name {} \
                 --stream-specification StreamEnabled=true,StreamViewType=NEW_AND_OLD_IMAGES",
                self.table
            )]);
        };
        match self.streams.call("DescribeStream", &json!({ "StreamArn": stream })).await {
            Err(error) if error.is(ErrorKind::Denied) => Ok(vec![format!(
                "the stream may not be read; allow dynamodb:DescribeStream, GetShardIterator and GetRecords on {stream}"
            )]),
            described => described.map(|_| Vec::new()),
        }
    }

    async fn start(&self, _: &str, _: &[Table]) -> Result<Cursor> {
        let (stream, now) = (self.stream_name().await?.ok_or_else(|| lost("the table has no stream"))?, now_micros());
        Ok(Token { stream, since: now - START_MARGIN_MICROS, shards: BTreeMap::new() }.at(now - START_MARGIN_MICROS))
    }

    /// A stream's name ends in the time at which it was enabled.
    async fn start_at(&self, time: jiff::Timestamp) -> Result<Option<Cursor>> {
        let enabled = |stream: &String| {
            format!("{}Z", stream.rsplit('/').next()?.trim_end_matches("+00:00")).parse::<jiff::Timestamp>().ok()
        };
        let stream = self.stream_name().await?.filter(|stream| enabled(stream).is_some_and(|enabled| enabled <= time));
        let since = (time.as_microsecond() as u64).saturating_sub(START_MARGIN_MICROS);
        Ok(stream.map(|stream| Token { stream, since, shards: BTreeMap::new() }.at(since)))
    }

    async fn changes(&self, name: &str, tables: &[Table], from: Option<&Cursor>) -> Result<Changes> {
        let Cursor { mark, token } = match from {
            Some(cursor) => cursor.clone(),
            None => self.start(name, tables).await?,
        };
        let token = serde_json::from_str(&token)
            .map_err(|error| Error::failed(format!("the cursor cannot be read: {error}")))?;
        let table = tables.first().cloned().unwrap_or_default();
        let (reader, name) = (Reader { dynamo: self.clone(), table, token, mark, open: HashMap::new() }, self.name());
        Ok(Changes::spawn(|outlet| async move { reader.read(outlet).await.map_err(|error| error.at(name)) }))
    }

    async fn mark(&self) -> Result<u64> {
        Ok(now_micros())
    }

    async fn read_at_once(&self, _: &Table) -> Result<(Snapshot, RowStream)> {
        Err(Error::new(ErrorKind::Unsupported, "DynamoDB cannot be read at one moment"))
    }
}

struct Reader {
    dynamo: Dynamo,
    table: Table,
    token: Token,
    mark: u64,
    open: HashMap<String, Shard>,
}

impl Reader {
    async fn read(mut self, outlet: Outlet) -> Result<Infallible> {
        let mut refreshed: Option<Instant> = None;
        loop {
            if refreshed.is_none_or(|time| time.elapsed() > SHARD_REFRESH) || self.open.is_empty() {
                self.find_shards().await?;
                refreshed = Some(Instant::now());
            }
            let (began, ids, mut is_busy) = (now_micros(), Vec::from_iter(self.open.keys().cloned()), false);
            for ids in ids.chunks(REQUESTS_IN_FLIGHT) {
                let requests: Vec<_> = ids.iter().map(|id| self.page(id)).collect();
                let pages: Vec<_> = stream::iter(requests).buffered(REQUESTS_IN_FLIGHT).try_collect().await?;
                for (id, page) in ids.iter().zip(pages) {
                    is_busy |= elements(&page["Records"]).len() >= 100;
                    refreshed = refreshed.filter(|_| page["NextShardIterator"].is_string());
                    outlet.send(self.take(id, &page, began)?).await?;
                }
            }
            // A shard that has ended has children that are yet to be read.
            let reached = self.open.values().map(|shard| shard.reached).min().filter(|_| refreshed.is_some());
            self.mark = self.mark.max(reached.unwrap_or_default());
            outlet.send(vec![Event::Commit(self.token.at(self.mark))]).await?;
            if !is_busy {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }

    /// Opens each shard whose parent has been read, which keeps the changes of one item in order.
    async fn find_shards(&mut self) -> Result<()> {
        if self.dynamo.stream_name().await?.as_ref() != Some(&self.token.stream) {
            return Err(lost("the table's stream was switched off"));
        }
        if now_micros().saturating_sub(self.mark) > KEPT_MICROS {
            return Err(lost("the stream keeps changes for 24 hours, and the next ones are older"));
        }
        let (mut request, mut parents) = (json!({ "StreamArn": self.token.stream }), BTreeMap::new());
        loop {
            let mut page = self.dynamo.streams.call("DescribeStream", &request).await?["StreamDescription"].take();
            let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
            parents.extend(
                elements(&page["Shards"]).iter().map(|shard| (text(&shard["ShardId"]), text(&shard["ParentShardId"]))),
            );
            request["ExclusiveStartShardId"] = page["LastEvaluatedShardId"].take();
            if !request["ExclusiveStartShardId"].is_string() {
                break;
            }
        }
        self.token.shards.retain(|id, _| parents.contains_key(id));
        let is_read = |id: &String| !parents.contains_key(id) || self.token.shards.get(id) == Some(&None);
        for (id, _) in parents.iter().filter(|(id, parent)| !is_read(id) && is_read(parent)) {
            self.open.entry(id.clone()).or_default();
        }
        Ok(())
    }

    async fn page(&self, id: &String) -> Result<Json> {
        let (streams, mut iterator) =
            (&self.dynamo.streams, self.open.get(id).and_then(|shard| shard.iterator.clone()));
        let mut request = json!({ "StreamArn": self.token.stream, "ShardId": id, "ShardIteratorType": "TRIM_HORIZON" });
        if let Some(Some(last)) = self.token.shards.get(id) {
            (request["ShardIteratorType"], request["SequenceNumber"]) =
                ("AFTER_SEQUENCE_NUMBER".into(), last.as_str().into());
        }
        loop {
            let is_fresh = iterator.is_none();
            let get = async {
                let iterator = match iterator.take() {
                    Some(iterator) => iterator.into(),
                    None => streams.call("GetShardIterator", &request).await?["ShardIterator"].take(),
                };
                streams.call("GetRecords", &json!({ "ShardIterator": iterator })).await
            };
            match get.await {
                Err(error) if error.is(ErrorKind::Changed) && !is_fresh => {}
                Err(error) if error.is(ErrorKind::NotFound) => {
                    return Err(lost("the stream no longer has the changes that are next"));
                }
                page => return page,
            }
        }
    }

    fn take(&mut self, id: &String, page: &Json, began: u64) -> Result<Vec<Event>> {
        let (shard, mut events, mut row) = (self.open.entry(id.clone()).or_default(), Vec::new(), Rows::default());
        shard.empty_pages += 1;
        for record in elements(&page["Records"]) {
            let (change, table) = (&record["dynamodb"], &self.table);
            let time = change["ApproximateCreationDateTime"].as_f64().map_or(began, |seconds| (seconds * 1e6) as u64);
            (shard.empty_pages, shard.reached) = (0, time.min(began) - DELAY_MICROS);
            self.token.shards.insert(id.clone(), Some(change["SequenceNumber"].as_str().unwrap_or_default().into()));
            if time < self.token.since {
                continue;
            }
            let mut image =
                |item: &Json, unknown| put_item(item, table, &mut row).map(|()| Some(Image::take(&mut row, unknown)));
            let others = (0..table.columns.len()).filter(|index| !table.key.contains(index));
            let (old, new) = match &change["NewImage"] {
                _ if record["eventName"] == "REMOVE" => (image(&change["Keys"], Vec::new())?, None),
                Json::Null => (None, image(&change["Keys"], others.collect())?),
                item => (None, image(item, Vec::new())?),
            };
            let begin = Event::Begin(Transaction::default(), SystemTime::UNIX_EPOCH + Duration::from_micros(time));
            events.extend(events.is_empty().then_some(begin).into_iter().chain([Event::Change { table: 0, old, new }]));
        }
        if shard.empty_pages >= EMPTY_PAGES_AT_THE_END {
            shard.reached = began - DELAY_MICROS;
        }
        shard.iterator = page["NextShardIterator"].as_str().map(Into::into);
        if shard.iterator.is_none() {
            self.open.remove(id);
            self.token.shards.insert(id.clone(), None);
        }
        events.push(Event::Commit(self.token.at(self.mark)));
        Ok(events)
    }
}

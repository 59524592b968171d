//! One DynamoDB table.

mod stream;
mod writer;

use std::{collections::HashSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use serde_json::{Value as Json, json};
use store::{
    Context, Error, ErrorKind, Result,
    aws::{Api, Service},
    s3::Config,
};

use crate::{
    model::item::{self, gather, spread},
    sink::Sink,
    *,
};

const TABLES: Api = Api { host: "dynamodb", target: "DynamoDB_20120810", variable: "AWS_ENDPOINT_URL_DYNAMODB" };
const STREAMS: Api =
    Api { host: "streams.dynamodb", target: "DynamoDBStreams_20120810", variable: "AWS_ENDPOINT_URL_DYNAMODB_STREAMS" };
const SAMPLED_ITEMS: u64 = 1000;
const KEYS_PER_REQUEST: usize = 100;
const REQUESTS_IN_FLIGHT: usize = 8;
const MAX_SEGMENTS: u64 = 10_000;
const CREATION_POLL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Dynamo {
    table: String,
    service: Arc<Service>,
    streams: Arc<Service>,
    retry: store::Retry,
}

fn elements(list: &Json) -> &[Json] {
    list.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn parse_item(tagged: &Json) -> Result<Item> {
    Attribute::item_from_tagged(tagged).ok_or_else(|| Error::failed("an item is not in DynamoDB's JSON"))
}

fn put_item(tagged: &Json, table: &Table, out: &mut Rows) -> Result<()> {
    spread(parse_item(tagged)?, Item::new(), table, false, out).map_err(Error::failed)
}

/// From a row of the key's cells. `None` if no item can have that key.
fn tagged_key(table: &Table, key: &[usize], cells: Row<'_>) -> Option<Json> {
    let item = gather(cells, &table.pick(key).columns).ok().filter(|item| item.len() == key.len())?;
    let is_legal = |part: &Attribute| match part {
        Attribute::Text(text) => !text.is_empty(),
        Attribute::Bytes(bytes) => !bytes.is_empty(),
        number => number.all_numbers(&item::fits_dynamo),
    };
    item.values().all(is_legal).then(|| Attribute::item_to_tagged(&item))
}

/// Each only once, since a request with two alike is refused.
fn tagged_keys(table: &Table, key: &[usize], keys: &Rows) -> Vec<Json> {
    let mut seen = HashSet::new();
    keys.iter().filter_map(|cells| tagged_key(table, key, cells)).filter(|key| seen.insert(key.to_string())).collect()
}

impl Dynamo {
    pub async fn open(table: &str, config: &Config, context: &Context) -> Result<Self> {
        let (service, streams) =
            (Service::open(TABLES, config, context).await?, Service::open(STREAMS, config, context).await?);
        Ok(Self { table: table.into(), service: service.into(), streams: streams.into(), retry: context.retry })
    }

    async fn call(&self, operation: &str, mut request: Json) -> Result<Json> {
        request["TableName"] = self.table.as_str().into();
        self.service.call(operation, &request).await
    }

    async fn description(&self) -> Result<Json> {
        Ok(self.call("DescribeTable", json!({})).await.map_err(|error| error.at(self.name()))?["Table"].take())
    }

    /// Asks again for what the service leaves in the field `unprocessed`, and returns every reply.
    async fn batch(&self, operation: &str, unprocessed: &str, items: Json) -> Result<Vec<Json>> {
        let (mut request, mut replies) = (json!({ "RequestItems": { &self.table: items } }), Vec::new());
        let mut backoff = self.retry.backoff();
        loop {
            let mut reply = self.service.call(operation, &request).await?;
            let left = reply[unprocessed].take();
            replies.push(reply);
            if left.as_object().is_none_or(|tables| tables.is_empty()) {
                return Ok(replies);
            }
            self.service.note_throttle();
            backoff
                .wait(
                    Error::new(ErrorKind::Throttled, "the table keeps leaving items unprocessed")
                        .hint("raise its capacity"),
                )
                .await?;
            request["RequestItems"] = left;
        }
    }
}

#[async_trait]
impl Endpoint for Dynamo {
    fn name(&self) -> String {
        format!("dynamodb://{} at {}", self.table, self.service.url())
    }

    fn engine(&self) -> Engine {
        Engine::Dynamo
    }

    fn is_one_table(&self) -> bool {
        true
    }

    async fn list(&self) -> Result<Vec<String>> {
        Ok(vec![self.table.clone()])
    }

    async fn describe(&self, labels: &[String]) -> Result<Vec<Option<Table>>> {
        let table = store::found(self.description().await)?.map(|description| {
            let column = |part: &Json| {
                let defined = elements(&description["AttributeDefinitions"])
                    .iter()
                    .find(|it| it["AttributeName"] == part["AttributeName"]);
                let kind = match defined.and_then(|it| it["AttributeType"].as_str()) {
                    Some("N") => Kind::Decimal,
                    Some("B") => Kind::Bytes,
                    _ => Kind::Text,
                };
                Column { is_required: true, ..Column::new(part["AttributeName"].as_str().unwrap_or_default(), kind) }
            };
            let key: Vec<_> = elements(&description["KeySchema"]).iter().map(column).collect();
            let (name, engine) = (self.table.clone(), Engine::Dynamo);
            Table {
                name,
                key: (0..key.len()).collect(),
                columns: item::infer(key, &[]),
                engine,
                is_flexible: true,
                ..Table::default()
            }
        });
        Ok(vec![table; labels.len()])
    }

    async fn sample(&self, table: &Table) -> Result<Table> {
        let page = self.call("Scan", json!({ "Limit": SAMPLED_ITEMS, "ConsistentRead": true })).await?;
        let items = elements(&page["Items"]).iter().map(parse_item).collect::<Result<Vec<_>>>()?;
        Ok(Table { columns: item::infer(table.pick(&table.key).columns, &items), ..table.clone() })
    }

    async fn split(&self, _: &Table, rows: u64, _: Option<Vec<u8>>) -> Result<Splits> {
        let of =
            self.description().await?["ItemCount"].as_u64().unwrap_or_default().div_ceil(rows).clamp(1, MAX_SEGMENTS)
                as u32;
        Ok(Splits {
            splits: (0..of).map(|index| (Split::Segment { index, of, after: None }, None)).collect(),
            next: None,
        })
    }

    async fn read(&self, table: &Table, split: &Split, mut limit: Option<u64>) -> Result<RowStream> {
        let (this, table, mut request) = (self.clone(), table.clone(), json!({ "ConsistentRead": true }));
        if let Split::Segment { index, of, after } = split {
            if *of > 1 {
                (request["Segment"], request["TotalSegments"]) = (json!(index), json!(of));
            }
            if let Some(after) = after {
                let lost = || Error::failed("internal fault: a scan has lost its place");
                request["ExclusiveStartKey"] = tagged_key(&table, &table.key, Row(after)).ok_or_else(lost)?;
            }
        }
        Ok(Sink::stream(|mut sink| async move {
            loop {
                limit.into_iter().for_each(|limit| request["Limit"] = limit.into());
                let mut page = this.call("Scan", request.clone()).await.map_err(|error| error.at(this.name()))?;
                for item in elements(&page["Items"]) {
                    put_item(item, &table, &mut sink.rows)?;
                    sink.pass_on().await?;
                }
                limit = limit.map(|limit| limit.saturating_sub(elements(&page["Items"]).len() as u64));
                if !page["LastEvaluatedKey"].is_object() || limit == Some(0) {
                    return Ok(sink);
                }
                request["ExclusiveStartKey"] = page["LastEvaluatedKey"].take();
            }
        }))
    }

    fn database(&self) -> Option<&dyn Database> {
        Some(self)
    }
}

#[async_trait]
impl Database for Dynamo {
    async fn fetch(&self, table: &Table, key: &[usize], keys: &Rows) -> Result<Rows> {
        let get = |keys: &[Json]| {
            self.batch("BatchGetItem", "UnprocessedKeys", json!({ "Keys": keys, "ConsistentRead": true }))
        };
        let requests: Vec<_> = tagged_keys(table, key, keys).chunks(KEYS_PER_REQUEST).map(get).collect();
        let (mut replies, mut rows) =
            (futures_util::stream::iter(requests).buffer_unordered(REQUESTS_IN_FLIGHT), Rows::default());
        while let Some(replies) = replies.try_next().await.map_err(|error| error.at(self.name()))? {
            let mut items = replies.iter().flat_map(|reply| elements(&reply["Responses"][&self.table]));
            items.try_for_each(|item| put_item(item, table, &mut rows))?;
        }
        Ok(rows)
    }

    async fn begin(&self) -> Result<Box<dyn Writer>> {
        Ok(Box::new(self.clone()))
    }

    /// Each index's definition is the part of a request that makes it.
    async fn blueprint(&self, _: &Table) -> Result<Blueprint> {
        let (description, mut blueprint) =
            (self.description().await?, Blueprint { engine: Engine::Dynamo, ..Blueprint::default() });
        for family in ["GlobalSecondaryIndexes", "LocalSecondaryIndexes"] {
            for index in elements(&description[family]) {
                let is_used = |it: &&Json| {
                    elements(&index["KeySchema"]).iter().any(|part| part["AttributeName"] == it["AttributeName"])
                };
                let definition = json!({
                    family: [{ "IndexName": index["IndexName"], "KeySchema": index["KeySchema"], "Projection": index["Projection"] }],
                    "AttributeDefinitions": Vec::from_iter(elements(&description["AttributeDefinitions"]).iter().filter(is_used)),
                });
                let name = |value: &Json| value.as_str().unwrap_or_default().to_owned();
                let columns = elements(&index["KeySchema"]).iter().map(|part| name(&part["AttributeName"])).collect();
                blueprint.indexes.push(Index {
                    name: name(&index["IndexName"]),
                    columns,
                    definition: definition.to_string(),
                    is_unique: false,
                });
            }
        }
        let expiry = self.call("DescribeTimeToLive", json!({})).await.unwrap_or_default();
        blueprint.left_out.extend(
            (expiry["TimeToLiveDescription"]["TimeToLiveStatus"] == "ENABLED").then(|| "its time to live".into()),
        );
        Ok(blueprint)
    }

    async fn design(&self, table: &Table, blueprint: &Blueprint) -> Result<Design> {
        if !(1..=2).contains(&table.key.len()) {
            return Err(Error::usage("a DynamoDB table needs a key of one or two columns").hint("name them with --key"));
        }
        let key = table.pick(&table.key).columns;
        let tag = |kind: Kind| {
            if kind.is_number() || kind == Kind::Boolean {
                "N"
            } else if kind == Kind::Bytes {
                "B"
            } else {
                "S"
            }
        };
        let mut request = json!({
            "BillingMode": "PAY_PER_REQUEST",
            "StreamSpecification": { "StreamEnabled": true, "StreamViewType": "NEW_AND_OLD_IMAGES" },
            "KeySchema": Vec::from_iter(key.iter().zip(["HASH", "RANGE"]).map(|(it, role)| json!({ "AttributeName": it.name, "KeyType": role }))),
            "AttributeDefinitions": Vec::from_iter(key.iter().map(|it| json!({ "AttributeName": it.name, "AttributeType": tag(it.kind) }))),
        });
        let is_verbatim = blueprint.is_verbatim && blueprint.engine == Engine::Dynamo;
        for index in blueprint.indexes.iter().filter(|_| is_verbatim) {
            for (field, more) in serde_json::from_str::<serde_json::Map<_, _>>(&index.definition).unwrap_or_default() {
                let known = elements(&request[&field]);
                request[&field] =
                    known.iter().chain(elements(&more).iter().filter(|it| !known.contains(it))).cloned().collect();
            }
        }
        let mut design = Design {
            left_out: if is_verbatim { blueprint.left_out.clone() } else { blueprint.inventory() },
            ..Design::default()
        };
        design.require(Phase::BeforeRows, request.to_string());
        Ok(design)
    }

    async fn perform(&self, step: &Step) -> Result<()> {
        let request = serde_json::from_str(&step.statement).map_err(|error| Error::failed(error.to_string()))?;
        match self.call("CreateTable", request).await {
            Err(error) if !error.is(ErrorKind::Changed) => return Err(error.at(self.name())),
            _ => {}
        }
        // A new table can go unseen for a moment.
        while store::found(self.description().await)?.is_none_or(|table| table["TableStatus"] == "CREATING") {
            tokio::time::sleep(CREATION_POLL).await;
        }
        Ok(())
    }

    fn throttles(&self) -> u64 {
        self.service.throttles()
    }

    fn capture(&self) -> Arc<dyn Capture> {
        Arc::new(self.clone())
    }
}

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value as Json, json};
use store::{ErrorKind, Result};

use super::{REQUESTS_IN_FLIGHT, tagged_keys};
use crate::{
    model::item::{fits_dynamo, gather},
    *,
};

const WRITES_PER_REQUEST: usize = 25;

/// The items of the rows that can be one, each with its row's index.
fn items(table: &Table, rows: &Rows, refusals: &mut Vec<Refusal>) -> Vec<(usize, Json)> {
    let tagged = |row| {
        let item = gather(row, &table.columns)?;
        match item.iter().find(|(_, attribute)| !attribute.all_numbers(&fits_dynamo)) {
            Some((name, _)) => Err(format!("{name} has more than 38 digits, or is out of DynamoDB's range")),
            None => Ok(Attribute::item_to_tagged(&item)),
        }
    };
    let each = rows.iter().map(tagged).enumerate();
    each.filter_map(|(index, item)| {
        item.map_err(|reason| refusals.push((index, reason))).ok().map(|item| (index, item))
    })
    .collect()
}

async fn run_all(requests: Vec<impl Future<Output = Result<Vec<Refusal>>>>) -> Result<Vec<Refusal>> {
    stream::iter(requests).buffered(REQUESTS_IN_FLIGHT).try_concat().await
}

impl Dynamo {
    async fn put(&self, index: usize, request: Json) -> Result<Vec<Refusal>> {
        match self.call("PutItem", request).await {
            Ok(_) => Ok(Vec::new()),
            Err(error) if error.is(ErrorKind::Changed) || error.is(ErrorKind::Unsupported) => {
                Ok(vec![(index, error.to_string())])
            }
            Err(error) => Err(error.at(self.name())),
        }
    }

    async fn write_batch(&self, writes: Vec<Json>) -> Result<Vec<Refusal>> {
        self.batch("BatchWriteItem", "UnprocessedItems", writes.into())
            .await
            .map(|_| Vec::new())
            .map_err(|error| error.at(self.name()))
    }

    /// One bad item fails its whole batch, which then goes one by one.
    async fn put_batch(&self, items: &[(usize, Json)]) -> Result<Vec<Refusal>> {
        match self.write_batch(items.iter().map(|(_, item)| json!({ "PutRequest": { "Item": item } })).collect()).await
        {
            Err(error) if error.is(ErrorKind::Unsupported) => {
                run_all(items.iter().map(|(index, item)| self.put(*index, json!({ "Item": item }))).collect()).await
            }
            written => written,
        }
    }
}

#[async_trait]
impl Writer for Dynamo {
    async fn fetch(&mut self, table: &Table, key: &[usize], keys: &Rows) -> Result<Rows> {
        Database::fetch(self, table, key, keys).await
    }

    /// A batch cannot have conditions.
    async fn insert(&mut self, table: &Table, rows: &Rows) -> Result<Vec<Refusal>> {
        let (names, mut refusals) = (json!({ "#key": table.key_names().first() }), Vec::new());
        let put = |(index, item)| {
            self.put(index, json!({ "Item": item, "ConditionExpression": "attribute_not_exists(#key)", "ExpressionAttributeNames": names }))
        };
        let refused = run_all(items(table, rows, &mut refusals).into_iter().map(put).collect()).await?;
        Ok([refusals, refused].concat())
    }

    async fn replace(&mut self, table: &Table, _: &[usize], rows: &Rows) -> Result<Vec<Refusal>> {
        let mut refusals = Vec::new();
        let items = items(table, rows, &mut refusals);
        let refused = run_all(items.chunks(WRITES_PER_REQUEST).map(|items| self.put_batch(items)).collect()).await?;
        Ok([refusals, refused].concat())
    }

    async fn delete(&mut self, table: &Table, key: &[usize], keys: &Rows) -> Result<()> {
        let writes: Vec<_> =
            tagged_keys(table, key, keys).into_iter().map(|key| json!({ "DeleteRequest": { "Key": key } })).collect();
        run_all(writes.chunks(WRITES_PER_REQUEST).map(|writes| self.write_batch(writes.into())).collect())
            .await
            .map(drop)
    }

    async fn clear(&mut self, table: &Table) -> Result<()> {
        let mut blocks = self.read(table, &Split::Whole, None).await?;
        while let Some(rows) = blocks.try_next().await? {
            self.delete(table, &table.key, &rows.pick(&table.key)).await?;
        }
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

//! Items as rows. Each attribute goes in the column of its name, and one that has none, or does not fit it, in [`REST`].

use std::{collections::BTreeMap, mem::discriminant};

use super::{Attribute, Column, Engine, Item, Kind, Misfit, Row, Rows, Table, Value, decimal::Decimal};

/// Holds attributes in DynamoDB's own JSON, so that nothing of an item is ever lost.
pub const REST: &str = "_rest";
/// More than this are names that are really data.
const MAX_INFERRED_COLUMNS: usize = 200;

impl Attribute {
    pub(crate) fn of(value: Value<'_>, kind: Kind) -> Result<Self, Misfit> {
        Ok(match value {
            Value::Boolean(value) => Self::Boolean(value),
            Value::Bytes(bytes) => Self::Bytes(bytes.into_owned()),
            Value::Json(text) => Self::from_json(&text)?,
            value => {
                let text = value.text();
                kind.is_number().then(|| Self::number(&text)).flatten().unwrap_or_else(|| Self::Text(text.into_owned()))
            }
        })
    }

    fn to_value(&self, kind: Kind) -> Option<Value<'_>> {
        let (value, own_kind) = match self {
            _ if kind == Kind::Json => return self.to_json().map(|text| Value::Json(text.into())),
            Self::Boolean(value) => (Value::Boolean(*value), Kind::Boolean),
            Self::Number(number) => (Value::Decimal(number.clone()), Kind::Decimal),
            Self::Text(text) => (Value::Text(text.into()), Kind::Text),
            Self::Bytes(bytes) => (Value::Bytes(bytes.into()), Kind::Bytes),
            _ => return None,
        };
        value.cast(own_kind, kind).ok()
    }

    fn kind(&self) -> Option<Kind> {
        match self {
            Self::Boolean(_) => Some(Kind::Boolean),
            Self::Number(_) => Some(Kind::Decimal),
            Self::Text(_) => Some(Kind::Text),
            Self::Bytes(_) => Some(Kind::Bytes),
            Self::List(_) | Self::Map(_) => self.to_json().map(|_| Kind::Json),
            _ => None,
        }
    }
}

/// Fails if the table has no column for something that the item has. Those in `exact` are never converted.
pub fn spread(mut item: Item, mut exact: Item, table: &Table, converts: bool, out: &mut Rows) -> Result<(), String> {
    let (rest, mut values) = (table.rest(), Vec::with_capacity(table.columns.len()));
    let converts = converts || table.converts_attributes || rest.is_none();
    for Column { name, kind, .. } in &table.columns {
        let take = |from: &mut Item, converts: bool| {
            let attribute = from.get(name).filter(|_| name != REST)?;
            // DynamoDB has types of its own, so there a text is never a number.
            let fits = |back: Attribute| match converts {
                true => table.engine != Engine::Dynamo || discriminant(&back) == discriminant(attribute),
                false => back == *attribute,
            };
            let value = attribute
                .to_value(*kind)
                .filter(|value| Attribute::of(value.clone(), *kind).is_ok_and(fits))?
                .into_owned();
            from.remove(name).map(|_| value)
        };
        values.push(take(&mut item, converts).or_else(|| take(&mut exact, false)));
    }
    item.retain(|_, attribute| !converts || *attribute != Attribute::Null);
    item.append(&mut exact);
    table.ignored.iter().for_each(|name| drop(item.remove(name)));
    match (rest, item.keys().next()) {
        (Some(rest), Some(_)) => values[rest] = Some(Value::Json(Attribute::item_to_tagged(&item).to_string().into())),
        (None, Some(name)) => return Err(format!("`{name}` fits no column of the table")),
        (_, None) => {}
    }
    out.begin_row(values.len());
    values.iter().for_each(|value| match value {
        Some(value) => out.put_value(value),
        None => out.put_cell(None),
    });
    out.end_row();
    Ok(())
}

/// The attributes in a cell of [`REST`].
pub fn unpack_rest(value: &Value<'_>) -> Result<Item, Misfit> {
    let item = serde_json::from_str(&value.text()).ok().and_then(|tagged| Attribute::item_from_tagged(&tagged));
    item.ok_or("does not hold attributes in DynamoDB's JSON".into())
}

/// A NULL gives no attribute.
pub fn gather(row: Row<'_>, columns: &[Column]) -> Result<Item, String> {
    let mut item = Item::new();
    for (Column { name, kind, .. }, cell) in columns.iter().zip(row.cells()) {
        let Some(cell) = cell else { continue };
        let add = |value| match name == REST {
            true => unpack_rest(&value)
                .map(|rest| rest.into_iter().for_each(|(name, it)| _ = item.entry(name).or_insert(it))),
            false => Attribute::of(value, *kind).map(|attribute| drop(item.insert(name.clone(), attribute))),
        };
        Value::decode(*kind, cell).and_then(add).map_err(|misfit| format!("{name} {misfit}"))?;
    }
    Ok(item)
}

/// After the `known` columns, one for each attribute of the sample, of its commonest kind, and then [`REST`].
pub fn infer(mut known: Vec<Column>, sample: &[Item]) -> Vec<Column> {
    let mut seen: BTreeMap<&String, Vec<Kind>> = BTreeMap::new();
    for (name, attribute) in sample.iter().flatten() {
        if name != REST && known.iter().all(|column| column.name != *name) {
            seen.entry(name).or_default().extend(attribute.kind());
        }
    }
    let mut seen = Vec::from_iter(seen);
    seen.sort_by_key(|(_, kinds)| std::cmp::Reverse(kinds.len()));
    let kinds = [Kind::Json, Kind::Boolean, Kind::Bytes, Kind::Decimal, Kind::Text];
    for (name, found) in seen.into_iter().filter(|(_, found)| !found.is_empty()).take(MAX_INFERRED_COLUMNS) {
        let commonest = kinds.into_iter().max_by_key(|kind| found.iter().filter(|it| *it == kind).count());
        // MySQL cannot tell two such names apart, nor PostgreSQL two long ones.
        if (1..64).contains(&name.len()) && known.iter().all(|column| column.name.to_lowercase() != name.to_lowercase())
        {
            known.push(Column::new(name, commonest.unwrap_or_default()));
        }
    }
    known.push(Column::new(REST, Kind::Json));
    known
}

/// DynamoDB keeps 38 digits, from 1e-130 to below 1e126.
pub fn fits_dynamo(number: &str) -> bool {
    Decimal::parse(number).is_some_and(|it| it.significant_digits() <= 38 && (-129..=126).contains(&it.whole_digits()))
}

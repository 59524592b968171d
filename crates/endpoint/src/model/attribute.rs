//! Documents, as DynamoDB and JSON have them. Numbers keep every digit, and two that are equal compare equal.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value as Json, json, value::RawValue};

use super::{Misfit, decimal::Decimal};

const MAX_DEPTH: usize = 100;

pub type Item = BTreeMap<String, Attribute>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attribute {
    Null,
    Boolean(bool),
    Number(Decimal),
    Text(String),
    Bytes(Vec<u8>),
    List(Vec<Attribute>),
    Map(Item),
    Texts(BTreeSet<String>),
    Numbers(BTreeSet<Decimal>),
    Blobs(BTreeSet<Vec<u8>>),
}

fn not_json<E>(_: E) -> Misfit {
    "is not valid JSON".into()
}

impl Attribute {
    pub fn number(text: &str) -> Option<Self> {
        Decimal::parse(text).filter(Decimal::is_finite).map(Self::Number)
    }

    pub fn from_json(text: &str) -> Result<Self, Misfit> {
        Self::from_json_at(text, 0)
    }

    /// One level at a time, since `serde_json` gives a number's digits only as raw text.
    fn from_json_at(text: &str, depth: usize) -> Result<Self, Misfit> {
        if depth > MAX_DEPTH {
            return Err(format!("is nested more than {MAX_DEPTH} deep").into());
        }
        let (text, inner) = (text.trim_ascii(), |raw: &RawValue| Self::from_json_at(raw.get(), depth + 1));
        Ok(match text.as_bytes() {
            [b'{', ..] => {
                let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).map_err(not_json)?;
                Self::Map(fields.into_iter().map(|(name, raw)| Ok((name, inner(raw)?))).collect::<Result<_, Misfit>>()?)
            }
            [b'[', ..] => {
                let elements: Vec<&RawValue> = serde_json::from_str(text).map_err(not_json)?;
                Self::List(elements.into_iter().map(inner).collect::<Result<_, _>>()?)
            }
            [b'"', ..] => Self::Text(serde_json::from_str(text).map_err(not_json)?),
            b"null" => Self::Null,
            b"true" | b"false" => Self::Boolean(text == "true"),
            _ => Self::number(text).ok_or_else(|| not_json(()))?,
        })
    }

    /// `None` if it holds a set or bytes, which JSON has no way to say.
    pub fn to_json(&self) -> Option<String> {
        let join = |parts: Option<Vec<String>>| parts.map(|parts| parts.join(","));
        Some(match self {
            Self::Null => "null".into(),
            Self::Boolean(value) => value.to_string(),
            Self::Number(number) => number.to_string(),
            Self::Text(text) => json!(text).to_string(),
            Self::List(elements) => format!("[{}]", join(elements.iter().map(Self::to_json).collect())?),
            Self::Map(fields) => {
                let field = |(name, value): (&String, &Self)| Some(format!("{}:{}", json!(name), value.to_json()?));
                format!("{{{}}}", join(fields.iter().map(field).collect())?)
            }
            Self::Bytes(_) | Self::Texts(_) | Self::Numbers(_) | Self::Blobs(_) => return None,
        })
    }

    /// From DynamoDB's own JSON, such as `{"N": "7"}`.
    pub fn from_tagged(tagged: &Json) -> Option<Self> {
        fn each<T, C: FromIterator<T>>(list: &Json, read: impl Fn(&Json) -> Option<T>) -> Option<C> {
            list.as_array()?.iter().map(read).collect()
        }
        let text = |value: &Json| value.as_str().map(String::from);
        let number = |value: &Json| Decimal::parse(value.as_str()?).filter(Decimal::is_finite).map(Decimal::trimmed);
        let bytes = |value: &Json| STANDARD.decode(value.as_str()?).ok();
        let (tag, value) = tagged.as_object().filter(|fields| fields.len() == 1)?.iter().next()?;
        Some(match tag.as_str() {
            "NULL" => Self::Null,
            "BOOL" => Self::Boolean(value.as_bool()?),
            "N" => Self::Number(number(value)?),
            "S" => Self::Text(text(value)?),
            "B" => Self::Bytes(bytes(value)?),
            "L" => Self::List(each(value, Self::from_tagged)?),
            "M" => Self::Map(Self::item_from_tagged(value)?),
            "SS" => Self::Texts(each(value, text)?),
            "NS" => Self::Numbers(each(value, number)?),
            "BS" => Self::Blobs(each(value, bytes)?),
            _ => return None,
        })
    }

    pub fn item_from_tagged(item: &Json) -> Option<Item> {
        item.as_object()?.iter().map(|(name, value)| Some((name.clone(), Self::from_tagged(value)?))).collect()
    }

    /// Equal attributes give the same text.
    pub fn to_tagged(&self) -> Json {
        let number = |number: &Decimal| number.clone().trimmed().to_string();
        match self {
            Self::Null => json!({ "NULL": true }),
            Self::Boolean(value) => json!({ "BOOL": value }),
            Self::Number(value) => json!({ "N": number(value) }),
            Self::Text(text) => json!({ "S": text }),
            Self::Bytes(bytes) => json!({ "B": STANDARD.encode(bytes) }),
            Self::List(elements) => Json::from_iter([("L", Json::from_iter(elements.iter().map(Self::to_tagged)))]),
            Self::Map(fields) => Json::from_iter([("M", Self::item_to_tagged(fields))]),
            Self::Texts(texts) => json!({ "SS": texts }),
            Self::Numbers(numbers) => json!({ "NS": Json::from_iter(numbers.iter().map(number)) }),
            Self::Blobs(blobs) => json!({ "BS": Json::from_iter(blobs.iter().map(|bytes| STANDARD.encode(bytes))) }),
        }
    }

    pub fn item_to_tagged(item: &Item) -> Json {
        item.iter().map(|(name, value)| (name.as_str(), value.to_tagged())).collect()
    }

    pub(crate) fn all_numbers(&self, test: &impl Fn(&str) -> bool) -> bool {
        match self {
            Self::Number(number) => test(&number.to_string()),
            Self::Numbers(numbers) => numbers.iter().all(|number| test(&number.to_string())),
            Self::List(elements) => elements.iter().all(|element| element.all_numbers(test)),
            Self::Map(fields) => fields.values().all(|field| field.all_numbers(test)),
            _ => true,
        }
    }
}

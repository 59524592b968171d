//! The exact value model: what a table is, how its rows are held, and how a value of one kind becomes another.

mod attribute;
pub(crate) mod calendar;
mod column;
pub(crate) mod decimal;
pub(crate) mod item;
mod rows;
mod table;
mod value;

pub use attribute::{Attribute, Item};
pub use column::{Column, Kind, Native};
pub use item::REST;
pub use rows::{Cell, Row, Rows};
pub use table::{Engine, Table, find_name};
pub(crate) use value::JSON_TAG;
pub use value::Value;

/// Why a value does not fit. It follows a column's name, and never repeats the value.
pub type Misfit = std::borrow::Cow<'static, str>;

//! What every server shares: binding, TLS, tokens, limits, the page's layout and charts.

mod chart;
mod guard;
mod page;
mod server;

pub use chart::Chart;
pub use guard::{Guard, Token};
pub use page::{page, standalone_page, time};
pub use server::{Server, parse_address};

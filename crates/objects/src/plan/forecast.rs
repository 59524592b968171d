//! Whether a deadline can be met over the network.

use serde::Serialize;

const DAY_SECONDS: f64 = 86_400.0;
/// Shipping is taken to be eight drives at 200 MB/s, filled and then emptied, and five days on the road.
const DRIVES_BYTES_PER_SECOND: f64 = 8.0 * 200e6;
const TRANSIT_DAYS: f64 = 5.0;

#[derive(Debug, PartialEq, Serialize)]
pub struct Forecast {
    pub days_left: f64,
    pub needed_bytes_per_second: u64,
    /// `None` with no measured rate, or if the link cannot carry what is needed.
    pub workers: Option<u64>,
    /// At the most that the link carries, if that is known.
    pub days_by_network: Option<f64>,
    pub days_by_drives: f64,
    pub drives_are_faster: bool,
}

impl Forecast {
    /// Rates are bytes a second: what one worker was measured to move, and what the link can carry in all.
    pub fn new(bytes: u64, seconds_left: u64, worker_rate: Option<u64>, link_rate: Option<u64>) -> Self {
        let needed = bytes.div_ceil(seconds_left.max(1));
        let days_by_network = link_rate.map(|rate| bytes as f64 / rate.max(1) as f64 / DAY_SECONDS);
        let days_by_drives = TRANSIT_DAYS + 2.0 * bytes as f64 / DRIVES_BYTES_PER_SECOND / DAY_SECONDS;
        let fits_link = link_rate.is_none_or(|rate| rate >= needed);
        Self {
            days_left: seconds_left as f64 / DAY_SECONDS,
            needed_bytes_per_second: needed,
            workers: worker_rate.filter(|_| fits_link).map(|rate| needed.div_ceil(rate.max(1)).max(1)),
            days_by_network,
            days_by_drives,
            drives_are_faster: days_by_network.is_some_and(|days| days > days_by_drives),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thirty_petabytes_in_ninety_days_take_a_fleet_and_a_thin_link_takes_drives() {
        let fleet = Forecast::new(30_000_000_000_000_000, 90 * 86_400, Some(500_000_000), None);
        assert_eq!((fleet.workers, fleet.drives_are_faster), (Some(8), false));
        let thin = Forecast::new(120_000_000_000_000, 30 * 86_400, Some(12_500_000), Some(12_500_000));
        assert_eq!((thin.workers, thin.drives_are_faster, thin.days_by_drives.ceil()), (None, true, 7.0));
    }
}

//! A job's throughput over time, its pace, and who has worked on it. All of it is folded from the journal, in bounded space.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Amount,
    progress::Flow,
    state::{Event, Segment},
};

const MAX_SAMPLES: usize = 240;
const FIRST_STEP_SECONDS: i64 = 2;
/// A longer silence between two segments is time in which the job was not running.
const MAX_GAP_SECONDS: f64 = 30.0;
/// The pace is a mean over about this long.
const PACE_MEMORY_SECONDS: f64 = 120.0;
/// A job that rests this long starts a new chart.
const NEW_CHART_AFTER_SECONDS: i64 = 7 * 86_400;
/// A worker that has been silent for longer is not counted on.
const PRESENT_SECONDS: i64 = 60;
const MAX_WORKERS: usize = 4000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Vitals {
    /// When the journal was last written, and when work last advanced.
    pub updated_micros: i64,
    pub advanced_micros: i64,
    pub(crate) flow: Flow,
    pub timeline: Timeline,
    pub workers: BTreeMap<String, Sighting>,
    /// Recent seconds, and the items and bytes done in them, each weighted by how recent.
    recent: [f64; 3],
}

/// The bytes moved and the items done in each of a run of equal steps.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Timeline {
    pub start_seconds: i64,
    pub step_seconds: i64,
    pub samples: Vec<Amount>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Sighting {
    pub time_micros: i64,
    pub bytes_per_second: u64,
    /// What it has written receipts for.
    pub done: Amount,
}

impl Sighting {
    pub fn is_present(&self, now_seconds: i64) -> bool {
        now_seconds - self.time_micros / 1_000_000 <= PRESENT_SECONDS
    }
}

impl Vitals {
    /// Most of what a sweep records was done in the pass before it, and must not count as speed.
    pub(crate) fn note(&mut self, segment: &Segment, is_sweep: bool) {
        let Segment { time_micros, flow, .. } = *segment;
        let seconds = Some((time_micros - self.updated_micros) as f64 / 1e6);
        let seconds = seconds.filter(|seconds| (0.0..MAX_GAP_SECONDS).contains(seconds)).unwrap_or_default();
        let mut done = Amount::default();
        for entry in &segment.entries {
            let before = done;
            for event in &entry.events {
                match event {
                    Event::Record { slot, receipt } if slot.is_some() || !is_sweep => done += receipt.amount(),
                    _ => {}
                }
            }
            if let Some(Event::Relayed(relayed)) = entry.events.first() {
                let own = Amount { items: done.items - before.items, bytes: done.bytes - before.bytes };
                self.see(&relayed.sign.name, time_micros, relayed.sign.flow, own);
            }
        }
        if !segment.is_coordinating {
            self.see(&segment.worker, time_micros, flow, done);
        }
        let is_step = |event: &Event| !matches!(event, Event::Relayed(_) | Event::Sleep { .. });
        if flow.bytes_per_second > 0 || segment.entries.iter().flat_map(|entry| &entry.events).any(is_step) {
            self.advanced_micros = time_micros;
        }
        let bytes = done.bytes as f64 + flow.under_way_bytes as f64 - self.flow.under_way_bytes as f64;
        for (sum, news) in self.recent.iter_mut().zip([seconds, done.items as f64, bytes]) {
            *sum = *sum * (-seconds / PACE_MEMORY_SECONDS).exp() + news;
        }
        let moved = Amount { items: done.items, bytes: (flow.bytes_per_second as f64 * seconds) as u64 };
        self.timeline.add(time_micros / 1_000_000, seconds, moved);
        (self.updated_micros, self.flow) = (time_micros, flow);
    }

    fn see(&mut self, worker: &str, time_micros: i64, flow: Flow, done: Amount) {
        let sighting = self.workers.entry(worker.into()).or_default();
        (sighting.time_micros, sighting.bytes_per_second) = (time_micros, flow.bytes_per_second);
        sighting.done += done;
        if self.workers.len() > MAX_WORKERS {
            let oldest = self.workers.values().map(|sighting| sighting.time_micros).min();
            self.workers.retain(|_, sighting| Some(sighting.time_micros) != oldest);
        }
    }

    /// Items and bytes done in a second of late, once there is a second to go by.
    pub fn pace(&self) -> Option<(f64, f64)> {
        let [seconds, items, bytes] = self.recent;
        (seconds >= 1.0).then(|| (items / seconds, bytes.max(0.0) / seconds))
    }
}

impl Timeline {
    /// Spreads `amount` over the `seconds` before `time`.
    fn add(&mut self, time: i64, seconds: f64, amount: Amount) {
        let end = self.start_seconds + self.step_seconds * self.samples.len() as i64;
        if self.samples.is_empty() || time - end > NEW_CHART_AFTER_SECONDS {
            *self = Self { start_seconds: time, step_seconds: FIRST_STEP_SECONDS, samples: Vec::new() };
        }
        while self.index(time) >= MAX_SAMPLES {
            let join = |pair: &[Amount]| pair.iter().fold(Amount::default(), |mut sum, &next| (sum += next, sum).1);
            (self.samples, self.step_seconds) = (self.samples.chunks(2).map(join).collect(), 2 * self.step_seconds);
        }
        let (first, last) = (self.index(time + 1 - seconds.ceil().max(1.0) as i64), self.index(time));
        self.samples.resize(self.samples.len().max(last + 1), Amount::default());
        self.samples[last].items += amount.items;
        for sample in &mut self.samples[first..=last] {
            sample.bytes = sample.bytes.saturating_add(amount.bytes / (last + 1 - first) as u64);
        }
    }

    fn index(&self, time: i64) -> usize {
        ((time - self.start_seconds).max(0) / self.step_seconds) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn three_months_fit_the_timeline_and_lose_nothing() {
        let (mut timeline, minutes) = (Timeline::default(), 90 * 24 * 60);
        (0..minutes).for_each(|minute| timeline.add(1_800_000_000 + 60 * minute, 1.0, Amount { items: 3, bytes: 5 }));
        assert!((MAX_SAMPLES / 2..=MAX_SAMPLES).contains(&timeline.samples.len()));
        assert_eq!(timeline.samples.iter().map(|sample| sample.bytes + sample.items).sum::<u64>(), 8 * minutes as u64);
    }
}

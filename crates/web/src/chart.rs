use maud::{Markup, Render, html};

const HEIGHT: f64 = 100.0;
/// Keeps the highest point off the frame.
const HEADROOM: f64 = 0.92;

/// An area over equal steps of time. Its labels are text beside it, so they stay legible at any width.
pub struct Chart<'a> {
    pub title: &'a str,
    pub values: &'a [f64],
    pub start_seconds: i64,
    pub step_seconds: i64,
    pub show: &'a dyn Fn(f64) -> String,
}

impl Render for Chart<'_> {
    fn render(&self) -> Markup {
        let (count, peak) = (self.values.len(), self.values.iter().copied().fold(0.0, f64::max));
        let height = |value: f64| HEIGHT * (1.0 - HEADROOM * value / peak.max(f64::MIN_POSITIVE));
        let points = self.values.iter().enumerate().map(|(step, &value)| format!("{step}.5,{:.1}", height(value)));
        let edge = |x: usize, value: Option<&f64>| format!("{x},{:.1}", height(value.copied().unwrap_or_default()));
        let line = [vec![edge(0, self.values.first())], points.collect(), vec![edge(count, self.values.last())]]
            .concat()
            .join(" ");
        let span = self.step_seconds * count as i64;
        let moment = |seconds: i64| {
            let format = if span > 86_400 { "%-d %b %H:%M" } else { "%H:%M:%S" };
            jiff::Timestamp::from_second(seconds).unwrap_or_default().strftime(format).to_string()
        };
        html! {
            figure.chart {
                figcaption { span { (self.title) } span.muted { "peak " ((self.show)(peak)) } }
                svg viewBox={ "0 0 " (count.max(1)) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                    aria-label={ (self.title) " over time, at most " ((self.show)(peak)) } {
                    polygon.area points={ "0," (HEIGHT) " " (line) " " (count) "," (HEIGHT) } {}
                    polyline.line points=(line) {}
                }
                div.axis { span { (moment(self.start_seconds)) } span { (moment(self.start_seconds + span)) " UTC" } }
            }
        }
    }
}

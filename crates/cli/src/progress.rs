//! A sign of life during long work. It is drawn only if standard error is a terminal, and leaves no trace.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn bar(label: &'static str, length: u64) -> ProgressBar {
    started(ProgressBar::new(length), "{prefix} {bar:32.cyan/dim} {percent:>3}%  {wide_msg}").with_prefix(label)
}

/// With the count itself, and the time that is left.
pub fn counter(label: String, length: u64) -> ProgressBar {
    started(ProgressBar::new(length), "{prefix} {bar:24.cyan/dim} {pos}/{len}, {eta} left  {wide_msg}")
        .with_prefix(label)
}

pub fn spinner(label: impl Into<String>) -> ProgressBar {
    started(ProgressBar::new_spinner(), "{spinner:.cyan} {prefix} ({elapsed}) {wide_msg}").with_prefix(label.into())
}

fn started(bar: ProgressBar, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are constant").progress_chars("━╸─");
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(100));
    }
    bar
}

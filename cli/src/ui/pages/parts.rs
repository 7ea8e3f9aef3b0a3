//! Pieces that several pages have.

use jiff::Timestamp;
use lattice_common::{
    api::Time,
    duration::{between, brief},
};
use maud::{Markup, html};

use super::Fields;

/// The class for a verdict, a phase or a check's status.
pub(super) fn tone(word: &str) -> &'static str {
    match word {
        "compliant" | "healthy" | "pass" | "Running" | "Succeeded" | "Attached" | "Ready"
        | "Normal" => "good",
        "non-compliant" | "unhealthy" | "fail" | "Failed" | "Refused" | "Warning" => "bad",
        "skipped" => "",
        _ => "unsure",
    }
}

/// The word with a sign, so that colour is never the only mark.
pub(super) fn badge(word: &impl ToString) -> Markup {
    let word = word.to_string();
    let sign = match tone(&word) {
        "good" => "✓",
        "bad" => "✕",
        _ if word == "unknown" => "?",
        _ => "○",
    };
    html! { span.badge.(tone(&word)) { (sign) " " (word) } }
}

/// Messages put commands between backticks.
pub(super) fn prose(text: &str) -> Markup {
    html! { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub(super) fn table(
    header: &[&str],
    rows: impl IntoIterator<Item = Markup>,
    if_empty: &str,
) -> Markup {
    let mut rows = rows.into_iter().peekable();
    html! {
        @if rows.peek().is_none() { p.quiet { (prose(if_empty)) } } @else {
            div.scrolls { table {
                thead { tr { @for name in header { th scope="col" { (name) } } } }
                tbody { @for row in rows { tr { (row) } } }
            } }
        }
    }
}

pub(super) fn figures(all: &[(&str, String)]) -> Markup {
    html! { dl.figures { @for (name, value) in all.iter().filter(|(_, value)| !value.is_empty()) { div { dt { (name) } dd { (value) } } } } }
}

/// `marks` are lines across it, each with its class.
pub(super) fn bar(used: i64, whole: i64, marks: &[(&str, i64)], label: &str) -> Markup {
    let at = |amount: i64| format!("{}%", amount.saturating_mul(100) / whole.max(1));
    html! {
        svg.bar role="img" aria-label=(label) {
            rect.track y="15%" width="100%" height="70%" rx="3" {}
            rect.used y="15%" width=(at(used)) height="70%" rx="3" {}
            @for (class, amount) in marks.iter().filter(|(_, amount)| *amount > 0) { line.(class) x1=(at(*amount)) x2=(at(*amount)) y2="100%" {} }
        }
    }
}

pub(super) fn age(time: Option<&Time>) -> String {
    time.map(|time| brief(between(time.0, Timestamp::now()))).unwrap_or_default()
}

pub(super) fn node_links<'a>(names: impl IntoIterator<Item = &'a String>, count: usize) -> Markup {
    const MOST: usize = 8;
    html! {
        @for (index, name) in names.into_iter().take(MOST).enumerate() { @if index > 0 { ", " } a href={ "/nodes/" (name) } { (name) } }
        @if count > MOST { " and " (count - MOST) " more" }
    }
}

pub(super) fn input(fields: &Fields, name: &str, label: &str, example: &str) -> Markup {
    html! { label { (label) input name=(name) value=[fields.get(name)] placeholder=(example); } }
}

pub(super) fn refusal(error: Option<&anyhow::Error>) -> Markup {
    html! { @if let Some(error) = error { p.notice.bad role="alert" { (prose(&format!("{error:#}"))) } } }
}

//! The query string of a page, and cutting long lists into pages.

use serde::{Deserialize, Serialize};
use stook_core::Invalid;

use crate::Failure;

const MOST_BYTES: usize = 1000;
const MOST_WORDS: usize = 16;

/// Each page reads the fields that it has a use for.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Search {
    /// Words that must all occur, in any letter case. A `label=value` must occur whole.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub q: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub state: String,
    /// The label by which the map is divided, or none for the node type.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub by: String,
    /// An id, or a name in the default namespace.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node: String,
    /// Of the chart.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub span: String,
    /// Counts from 1.
    pub page: Option<usize>,
    /// Only history before this sequence number.
    pub before: Option<u64>,
    #[serde(skip)]
    words: Vec<String>,
}

impl Search {
    pub fn checked(mut self) -> Result<Self, Failure> {
        self.words = self.q.split_whitespace().map(str::to_lowercase).collect();
        if self.q.len() > MOST_BYTES || self.words.len() > MOST_WORDS {
            let problem = format!("the search passes the limit of {MOST_WORDS} words or {MOST_BYTES} bytes");
            return Err(Invalid::new(problem).under("q").into());
        }
        Ok(self)
    }

    pub fn has_words(&self) -> bool {
        !self.words.is_empty()
    }

    /// `text` is called only if there is something to look for.
    pub fn finds(&self, text: impl FnOnce() -> String) -> bool {
        !self.has_words() || {
            let text = text().to_lowercase();
            self.words.iter().all(|word| occurs(word, &text))
        }
    }

    pub fn has_pair(&self) -> bool {
        self.words.iter().any(|word| word.contains('='))
    }

    /// Whether the search is for just this name, which then goes first.
    pub fn names(&self, name: &str) -> bool {
        self.has_words() && self.q.trim().eq_ignore_ascii_case(name)
    }

    /// Refuses a `state` that the page does not offer.
    pub fn check_state(&self, states: &[&str]) -> Result<(), Failure> {
        if self.state.is_empty() || states.contains(&self.state.as_str()) {
            return Ok(());
        }
        let problem = format!("`{}` is none of {}", stook_core::excerpt(&self.state), states.join(", "));
        Err(Invalid::new(problem).under("state").into())
    }

    pub fn on_page(&self, page: usize) -> String {
        Self { page: Some(page), ..self.clone() }.link()
    }

    pub fn earlier(&self, before: Option<u64>) -> String {
        Self { before, ..self.clone() }.link()
    }

    fn link(&self) -> String {
        format!("?{}", serde_urlencoded::to_string(self).unwrap_or_default())
    }

    /// Past the end it gives the last page, as a list may shrink while it is open.
    pub fn pager(&self, count: usize, size: usize) -> Pager {
        let pages = count.div_ceil(size).max(1);
        let page = self.page.unwrap_or(1).clamp(1, pages);
        Pager {
            page,
            count,
            range: (page - 1) * size..count.min(page * size),
            previous: (page > 1).then(|| self.on_page(page - 1)),
            next: (page < pages).then(|| self.on_page(page + 1)),
        }
    }
}

/// `rack=r1` must occur whole, and `rack=` or the namespace `team/` at the start of a word.
fn occurs(word: &str, text: &str) -> bool {
    let is_open = word.ends_with(['=', '/']);
    if word.starts_with(['=', '/']) || !is_open && !word.contains('=') {
        return text.contains(word);
    }
    let is_edge = |next: Option<char>| next.is_none_or(|next| next.is_whitespace() || ",`{}".contains(next));
    text.match_indices(word).any(|(at, _)| {
        is_edge(text[..at].chars().next_back()) && (is_open || is_edge(text[at + word.len()..].chars().next()))
    })
}

pub struct Pager {
    pub page: usize,
    pub count: usize,
    pub range: std::ops::Range<usize>,
    pub previous: Option<String>,
    pub next: Option<String>,
}

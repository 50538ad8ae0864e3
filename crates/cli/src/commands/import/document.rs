//! Another tool's JSON or YAML. Readers take the members that they carry over, so that the rest can be named.

use serde_json::Value;

use super::{LINES_SEARCHED, refuse};
use crate::files::{self, Body, Source};

/// How `kubectl`, `ray list` and Slurm begin their YAML.
const YAML_STARTS: [&str; 6] = ["--- ", "%YAML", "- ", "apiVersion:", "nodes:", "meta:"];

/// `None` if the text is neither JSON nor YAML.
pub fn parse(source: &Source) -> anyhow::Result<Option<Value>> {
    let start = source.text.trim_start();
    // A terminal's copy has the command, warnings or log lines before the JSON.
    let opens = |line: &&str| {
        ["{", "[", "[]"].contains(&line.trim_end()) || ["{\"", "[{"].iter().any(|it| line.starts_with(it))
    };
    let opening = start.starts_with('{').then_some(start).or_else(|| start.lines().take(LINES_SEARCHED).find(opens));
    let opening = opening.or(start.starts_with('[').then_some(start));
    if let Some(offset) = opening.map(|opening| source.offset(opening)) {
        // Blank lines in place of the others keep the numbers of lines right.
        let json = "\n".repeat(source.text[..offset].matches('\n').count()) + &source.text[offset..];
        return serde_json::from_str(&json)
            .map(Some)
            .map_err(|error| refuse(source, &format!("not valid JSON: {error}")));
    }
    let first = start.lines().find(|line| !line.starts_with('#')).unwrap_or_default();
    let is_yaml = first.trim_end() == "---" || YAML_STARTS.iter().any(|mark| first.starts_with(mark));
    is_yaml.then(|| source.decode(|root| Ok(json(root)))).transpose()
}

fn json(value: &files::Value) -> Value {
    match &value.body {
        Body::Null => Value::Null,
        Body::Text(text) => text.to_string().into(),
        Body::List(items) => items.iter().map(json).collect(),
        Body::Map(entries) => entries.iter().map(|(key, value)| (key.to_string(), json(value))).collect(),
    }
}

/// Removes a member of an object. Anything else has no members.
pub fn take(object: &mut Value, key: &str) -> Value {
    object.as_object_mut().and_then(|object| object.remove(key)).unwrap_or_default()
}

pub fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn members(object: &Value) -> impl Iterator<Item = (String, String)> {
    object.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value)))
}

/// A value of Slurm's JSON as its text has it. Later versions wrap a number that can be unset or infinite.
pub fn slurm_text(value: &Value) -> String {
    match value {
        Value::Array(items) => items.iter().map(text).collect::<Vec<_>>().join(","),
        Value::Object(_) if text(&value["set"]) == "true" && text(&value["infinite"]) != "true" => {
            slurm_text(&value["number"])
        }
        Value::Object(_) => String::new(),
        // Programs that keep every number as a float write 4.0.
        Value::Number(number) => number.to_string().trim_end_matches(".0").into(),
        other => text(other),
    }
}

//! Bundles as flags and in files.

use serde_json::json;
use stook_api::v1;
use stook_core::{Invalid, excerpt, limits};

use super::kinds::Kind;
use crate::{
    files::{Body, Value},
    flags::{self, Pairs, same_word},
};

#[derive(clap::Args)]
pub struct BundleFlags {
    /// A bundle, such as CPU=8,GPU=1 or CPU=8,GPU=1,count=16; repeat it for more kinds
    #[arg(long, short, value_name = "RESOURCES", value_parser = from_flag)]
    bundle: Vec<v1::Bundle>,
    /// How many of each --bundle that has no count of its own [default: 1]
    #[arg(long, value_name = "N", requires = "bundle", value_parser = count)]
    count: Option<u32>,
    /// Rules on node labels for each --bundle, such as zone=a, 'zone=in(a,b)' or 'market=!spot'
    #[arg(long, value_name = "RULES", requires = "bundle", value_parser = flags::pairs)]
    selector: Vec<Pairs>,
}

impl BundleFlags {
    /// `only_if_counted` leaves it without bundles, unless there is a count or a selector that needs one.
    pub(super) fn default_to(&mut self, bundle: v1::Bundle, only_if_counted: bool) {
        if self.bundle.is_empty() && (!only_if_counted || self.describes_bundles()) {
            self.bundle.push(bundle);
        }
    }

    fn describes_bundles(&self) -> bool {
        self.count.is_some() || !self.selector.is_empty()
    }

    pub fn into_bundles(self) -> Result<Vec<v1::Bundle>, Invalid> {
        let selector = flags::merged(self.selector).map_err(|invalid| invalid.under("--selector"))?;
        let complete = |bundle: v1::Bundle| v1::Bundle {
            selector: selector.clone(),
            count: bundle.count.or(self.count),
            ..bundle
        };
        Ok(self.bundle.into_iter().map(complete).collect())
    }
}

impl Kind for BundleFlags {
    type Wire = Vec<v1::Bundle>;

    fn read(value: &Value) -> Result<Self::Wire, Invalid> {
        value.list(from_file)
    }

    fn amend(self, wire: &mut Self::Wire) -> Result<(), Invalid> {
        if !self.bundle.is_empty() {
            *wire = self.into_bundles()?;
        } else if self.describes_bundles() {
            return Err(Invalid::new("--count and --selector need a --bundle"));
        }
        Ok(())
    }

    fn write(wire: &Self::Wire) -> serde_json::Value {
        json!(wire)
    }
}

fn count(text: &str) -> Result<u32, Invalid> {
    let limit = limits::BUNDLES_PER_GROUP;
    let count = text.parse().ok().filter(|count| (1..=limit).contains(&u64::from(*count)));
    count.ok_or_else(|| {
        Invalid::new(format!("`{}` is not a whole number from 1 to the limit of {limit}", excerpt(text)))
    })
}

fn from_flag(text: &str) -> Result<v1::Bundle, Invalid> {
    let mut resources = flags::pairs(text)?;
    let given = resources.extract_if(.., |key, _| same_word(key, "count")).next();
    if resources.keys().any(|key| same_word(key, "selector") || same_word(key, "count")) {
        return Err(Invalid::new("a bundle takes resources and one count; a selector goes in --selector"));
    }
    let count = given.map(|(_, text)| count(&text)).transpose().map_err(|invalid| invalid.under("count"))?;
    Ok(v1::Bundle { resources, count, ..Default::default() })
}

fn from_file(value: &Value) -> Result<v1::Bundle, Invalid> {
    let entries = value.entries()?;
    let is_nested = |value: &Value| matches!(value.body, Body::Map(_));
    if entries.iter().any(|(key, value)| same_word(key, "resources") || is_nested(value) && !same_word(key, "selector"))
    {
        let [resources, selector, count] = value.fields(["resources", "selector", "count"])?;
        return Ok(v1::Bundle {
            resources: resources.required(Value::pairs)?,
            selector: selector.or_default(Value::pairs)?,
            count: count.optional(|count| count.integer(1, limits::BUNDLES_PER_GROUP as u32))?,
        });
    }
    if let Some((key, _)) = entries.iter().find(|(key, _)| same_word(key, "count") || same_word(key, "selector")) {
        let problem = format!("`{key}` is not a resource; write {{resources: {{CPU: 1}}, {key}: …}}");
        return Err(Invalid::new(problem).under(key));
    }
    Ok(v1::Bundle { resources: value.pairs()?, ..Default::default() })
}

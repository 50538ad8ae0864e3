//! Nodes and groups as text, in which `CPU=4` is a resource and `zone:a` a label or selector.

use stook_core::*;

fn pairs(text: &str, separator: char) -> impl Iterator<Item = (&str, &str)> {
    text.split(' ').filter_map(move |word| word.split_once(separator))
}

pub fn node(name: &str, text: &str) -> NodeReport {
    let resources = Resources::parse(pairs(text, '=')).unwrap();
    NodeReport { labels: Labels::parse(pairs(text, ':')).unwrap(), ..NodeReport::new(name.into(), resources) }
}

pub fn spec(runs: impl IntoIterator<Item = (impl AsRef<str>, u32)>) -> GroupSpec {
    let mut bundles = Bundles::default();
    for (text, count) in runs {
        let (resources, selector) =
            (Resources::parse(pairs(text.as_ref(), '=')), Selector::parse(pairs(text.as_ref(), ':')));
        bundles.push(Shape::new(resources.unwrap(), selector.unwrap()).unwrap(), count).unwrap();
    }
    GroupSpec::new(bundles)
}

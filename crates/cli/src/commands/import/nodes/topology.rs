//! Slurm's switches and blocks, as labels: `topology/switch` for the leaf, then `topology/switch-1` and so on upwards.

use hashbrown::HashMap;
use itertools::Itertools;
use stook_core::{excerpt, limits};

use super::Listing;
use crate::{commands::import::refuse, files::Source};

pub const PREFIX: &str = "topology/";
pub const MISSING: &str = "There is no topology. If Slurm has one, add the output of `scontrol show topology`.";

/// Names that all the lists of one file may come to.
const MOST_NAMES: usize = 4 * limits::NODES;

pub fn is_line(line: &str) -> bool {
    let key = line.split('=').next().unwrap_or_default();
    ["SwitchName", "BlockName", "AggregatedBlock"].iter().any(|known| known.eq_ignore_ascii_case(key))
}

fn label(name: &str, level: usize) -> String {
    if level == 0 { format!("{PREFIX}{name}") } else { format!("{PREFIX}{name}-{level}") }
}

/// Reads a node's own `Topology=tree:root:s1:leaf,blocks:b2`.
pub fn of_field(field: &str) -> impl Iterator<Item = (String, String)> {
    field.split(',').filter_map(|entry| entry.split_once(':')).flat_map(|(name, path)| {
        // The numbers after the name of a ring or torus are a position in it.
        let units = path.split(':').enumerate().filter(|(depth, unit)| *depth == 0 || unit.parse::<u32>().is_err());
        let units = units.collect_vec().into_iter().rev().take(limits::TOPOLOGY_LEVELS);
        units.enumerate().map(move |(level, (_, unit))| (label(name, level), unit.into()))
    })
}

pub fn apply_file(source: &Source, listing: &mut Listing) -> anyhow::Result<()> {
    if apply(source, listing)? {
        Ok(())
    } else {
        Err(refuse(source, "no SwitchName or BlockName line names any of the nodes"))
    }
}

/// Labels the nodes from the lines of `source` that are about topology. Returns whether any node is named.
pub fn apply(source: &Source, listing: &mut Listing) -> anyhow::Result<bool> {
    // For each name, what it hangs from.
    let [mut leaves, mut parents, mut blocks] = [(); 3].map(|()| HashMap::<String, Vec<&str>>::new());
    let mut budget = MOST_NAMES;
    for line in source.text.lines().map(str::trim).filter(|line| is_line(line)) {
        let words =
            line.split('#').next().unwrap_or_default().split_whitespace().filter_map(|word| word.split_once('='));
        let field = |key: &str| words.clone().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value);
        let switches = field("Switches").filter(|list| *list != "(null)");
        let (unit, members, list) = match (field("SwitchName"), field("BlockName"), switches) {
            (Some(switch), _, Some(_)) => (switch, &mut parents, switches),
            (Some(switch), ..) => (switch, &mut leaves, field("Nodes")),
            (None, Some(block), _) => (block, &mut blocks, field("Nodes")),
            (None, None, _) => continue,
        };
        let list = list.unwrap_or_default();
        let names = host_list(list, &mut budget)
            .map_err(|rule| source.fault_at(line, format!("`{}` {rule}", excerpt(list))))?;
        names.into_iter().for_each(|name| members.entry(name).or_default().push(unit));
    }
    let mut is_named = false;
    for draft in &mut listing.drafts {
        let above = |units: &&Vec<&str>| parents.get(units[0]);
        let switches = std::iter::successors(leaves.get(&draft.node.name), above).take(limits::TOPOLOGY_LEVELS);
        let switches = switches.enumerate().map(|(level, units)| (label("switch", level), units));
        for (label, units) in switches.chain(blocks.get(&draft.node.name).map(|units| (label("block", 0), units))) {
            if let [first, second, ..] = units[..] {
                draft.lost.push(format!("{label}: only {first} is kept, not {second} or any other"));
            }
            draft.node.labels.insert(label, units[0].into());
            is_named = true;
        }
    }
    listing.caveat = listing.caveat.filter(|caveat| !is_named || *caveat != MISSING);
    Ok(is_named)
}

/// Writes out `a1,r[1-2]n[01-04,09]`, and takes the number of names from `budget`.
pub fn host_list(list: &str, budget: &mut usize) -> Result<Vec<String>, &'static str> {
    const MALFORMED: &str = "is not a list of names such as n[01-04,09]";
    const TOO_LONG: &str = "has too many names, or too long ones";
    let mut inside = false;
    let patterns = list.split(|c| {
        inside = c == '[' || inside && c != ']';
        c == ',' && !inside
    });
    let mut all = Vec::new();
    for pattern in patterns.filter(|pattern| !pattern.is_empty()) {
        let mut pieces = pattern.split('[');
        let mut names = vec![pieces.next().unwrap_or_default().to_owned()];
        for piece in pieces {
            let ((ranges, suffix), mut longer) = (piece.split_once(']').ok_or(MALFORMED)?, Vec::new());
            for range in ranges.split(',') {
                let (from, to) = range.split_once('-').unwrap_or((range, range));
                let bounds = from.parse::<u32>().ok().zip(to.parse::<u32>().ok());
                let ((low, high), width) = (bounds.filter(|(low, high)| low <= high).ok_or(MALFORMED)?, from.len());
                // Long names count for more, which bounds the memory too.
                let each = 1 + (names[0].len() + width + suffix.len()) / 64;
                *budget = budget
                    .checked_sub(((high - low) as usize + 1).saturating_mul(names.len() * each))
                    .ok_or(TOO_LONG)?;
                let numbered = names.iter().cartesian_product(low..=high);
                longer.extend(
                    numbered.map(|(name, number)| format!("{name}{number:0width$}{suffix}", width = width.min(64))),
                );
            }
            names = longer;
        }
        all.append(&mut names);
    }
    Ok(all)
}

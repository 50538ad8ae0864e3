//! The autoscaler's plan, against trying every purchase, and on a long queue.

use std::sync::Arc;

use itertools::Itertools;
use proptest::{collection::vec, prelude::*, strategy::Strategy as Arbitrary};
use stook_core::{Strategy, *};

use crate::{autoscaler::batch, oracle::*, rig::*};

fn any_types() -> impl Arbitrary<Value = Vec<NodeBatch>> {
    let offer = (any_node(), 1..4_u32, prop::bool::weighted(0.25), 1..6_i64);
    (vec(offer, 1..4), any::<bool>()).prop_map(|(offers, priced)| {
        let offer = |((text, most, is_whole, cost), number): ((String, u32, bool, i64), u32)| {
            let text = text.split(' ').filter(|word| !is_whole || !word.starts_with("zone:")).join(" ");
            NodeBatch {
                cost: priced.then_some(Amount::whole(cost)),
                domain: is_whole.then(|| WholeDomain { label: "zone".into(), size: 2 }),
                ..batch(&format!("t{number}"), &text, most + u32::from(is_whole))
            }
        };
        offers.into_iter().zip(0..).map(offer).collect()
    })
}

fn price(types: &[NodeBatch], counts: &[u32]) -> [i64; 5] {
    let sum = |part: &dyn Fn(&NodeBatch) -> i64| types.iter().zip(counts).map(|(it, n)| part(it) * i64::from(*n)).sum();
    let amount = |name| sum(&|it| it.resources.get(&Resource::parse(name).unwrap()).0);
    [sum(&|it| it.cost.unwrap_or_default().0), amount("GPU"), amount("disk"), amount("CPU"), sum(&|_| 1)]
}

fn with_bought(owned: &[Machine], types: &[NodeBatch], counts: &[u32]) -> Vec<Machine> {
    let nodes = types.iter().zip(counts).flat_map(|(batch, count)| (0..*count).map(move |node| (batch, node)));
    let machine = |(batch, node): (&NodeBatch, u32)| {
        let given = batch.labels.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        let own =
            batch.domain.iter().map(|it| (it.label.to_string(), format!("{}-{}", batch.node_type, node / it.size)));
        Machine::new(&batch.resources, &Labels::parse(given.chain(own)).unwrap())
    };
    owned.iter().cloned().chain(nodes.map(machine)).collect()
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_plan_places_the_earliest_groups_for_the_least(
        nodes in vec(any_node(), 0..3),
        types in any_types(),
        mut specs in vec(any_spec(), 1..5),
    ) {
        while specs.iter().map(|spec| spec.bundles.len()).sum::<u32>() > 7 {
            specs.pop();
        }
        let mut rig = Rig::new(&nodes.iter().zip(0..).map(|(text, number)| format!("n{number} {text}")).join(";"));
        specs.into_iter().for_each(|spec| _ = rig.create(spec));
        let groups = rig.scheduler.groups(None).cloned().collect_vec();
        let waiting = groups.iter().filter(|group| group.state.is_waiting()).map(|group| &*group.spec).collect_vec();
        // Equal groups count in the place of the first.
        prop_assume!(rig.scheduler.demands().len() == waiting.len());

        let owned = machines(&rig.scheduler, groups.iter().map(|group| &**group));
        let counts = types.iter().map(|batch| (0..=batch.count).step_by(batch.lot_size() as usize));
        let purchases = counts.multi_cartesian_product().sorted_by_key(|counts| price(&types, counts)).collect_vec();
        let place = |specs: &[&GroupSpec], counts: &[u32]| all_fit(specs, &mut with_bought(&owned, &types, counts));
        let mut served = Vec::new();
        for spec in &waiting {
            let everything = purchases.last().unwrap();
            if place(&[spec], everything) && place(&[&served[..], &[*spec]].concat(), everything) {
                served.push(*spec);
            }
        }
        let least = purchases.iter().find(|counts| place(&served, counts)).unwrap();

        let growth = rig.scheduler.forecast().growth(&types);
        let bought = types.iter().map(|batch| growth.nodes_to_add.get(&batch.node_type).copied().unwrap_or(0)).collect_vec();
        prop_assert_eq!(growth.unmet.len(), waiting.len() - served.len());
        prop_assert!(purchases.contains(&bought) && place(&served, &bought), "{bought:?}");
        prop_assert_eq!(price(&types, &bought), price(&types, least));
    }
}

#[test]
fn a_long_queue_of_tied_groups_is_planned_to_its_end() {
    let mut scheduler = Scheduler::new(Settings::default(), Time::default());
    let within = Layout { within: Some("slice".into()), ..Layout::default() };
    let specs =
        [laid_out(Strategy::StrictSpread, "", "GPU=1 x4"), GroupSpec { layout: within, ..group("", "GPU=1 x16") }];
    for spec in specs.map(Arc::new).iter().cycle().take(8000) {
        scheduler.create_group(spec.clone(), Origin::default()).unwrap();
    }
    let domain = Some(WholeDomain { label: "slice".into(), size: 4 });
    let growth = scheduler.forecast().growth(&[NodeBatch { domain, ..batch("host", "GPU=8", 100_000) }]);
    assert_eq!((growth.nodes_to_add["host"], growth.unmet.len()), (4000 * (4 + 16) / 8, 0));
}

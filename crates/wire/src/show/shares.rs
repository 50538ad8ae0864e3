//! How the namespaces stand.

use stook_api::v1;
use stook_core::{Fairness, ScaledGuarantees, ShareView, SharesView, Total};

use super::{amounts, text};

pub fn shares(view: &SharesView) -> v1::Shares {
    v1::Shares {
        namespaces: view.namespaces.iter().map(share).collect(),
        scaled: view.scaled.iter().map(scaled_guarantees).collect(),
    }
}

fn share(view: &ShareView) -> v1::Share {
    let ShareView { namespace, weight, fairness, guaranteed, held, borrowed, waiting, waiting_groups } = view;
    let Fairness { share, had } = *fairness;
    v1::Share {
        namespace: text(namespace),
        weight: Total::from(*weight).as_f64(),
        share,
        had,
        guaranteed: amounts(guaranteed.iter()),
        held: amounts(held.iter()),
        borrowed: amounts(borrowed.iter()),
        waiting: amounts(waiting.iter()),
        waiting_groups: *waiting_groups,
    }
}

fn scaled_guarantees(scaled: &ScaledGuarantees) -> v1::ScaledGuarantees {
    v1::ScaledGuarantees {
        resource: scaled.resource.to_string(),
        guaranteed: scaled.guaranteed.to_string(),
        capacity: scaled.capacity.to_string(),
        text: scaled.to_string(),
    }
}

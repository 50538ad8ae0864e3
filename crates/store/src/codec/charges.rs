//! The stored form of the accounting's records.

use std::sync::Arc;

use stook_core::{Charge, Labels, OpenCharge, Payer, Resource, Runs, Sheet, Time, Total, Totals, Use};

use super::{
    Decoder, Unreadable,
    parts::{self, text},
    pb, required,
};

pub fn open(OpenCharge { id: _, charge: running, rate }: &OpenCharge) -> pb::OpenCharge {
    pb::OpenCharge { charge: Some(charge(running)), reserved: totals(&rate.reserved), used: totals(&rate.used) }
}

pub fn sheet(Sheet { from: _, to, charges }: &Sheet) -> pb::Sheet {
    pb::Sheet { to: to.0, charges: charges.iter().map(charge).collect() }
}

fn charge(Charge { payer, first, last, sums: Use { reserved, used }, runs }: &Charge) -> pb::Charge {
    let (Payer { namespace, owner, labels, gpu_model }, Runs { started, evicted, succeeded, failed }) =
        (&**payer, *runs);
    pb::Charge {
        namespace: text(namespace),
        owner: text(owner),
        labels: labels.iter().map(|(key, value)| parts::pair(key, value)).collect(),
        gpu_model: text(gpu_model),
        first: first.0,
        length: last.0 - first.0,
        reserved: totals(reserved),
        used: totals(used),
        started,
        evicted,
        succeeded,
        failed,
    }
}

fn totals(totals: &Totals) -> Vec<pb::Total> {
    let total = |(resource, Total(amount)): (&Resource, _)| pb::Total {
        resource: resource.name().into(),
        low: amount as u64,
        high: (amount >> 64) as i64,
    };
    totals.iter().map(total).collect()
}

impl Decoder {
    pub(super) fn open_charge(&mut self, id: u64, stored: pb::OpenCharge) -> Result<OpenCharge, Unreadable> {
        let rate = Use { reserved: self.totals(stored.reserved), used: self.totals(stored.used) };
        Ok(OpenCharge { id, charge: self.charge(required(stored.charge, "charge")?)?, rate })
    }

    pub(super) fn sheet(&mut self, from: u64, stored: pb::Sheet) -> Result<Sheet, Unreadable> {
        let mut charges = Vec::with_capacity(stored.charges.len());
        for charge in stored.charges {
            charges.push(self.charge(charge)?);
        }
        Ok(Sheet { from: Time(from), to: Time(stored.to), charges })
    }

    fn charge(&mut self, stored: pb::Charge) -> Result<Charge, Unreadable> {
        let pb::Charge { started, evicted, succeeded, failed, .. } = stored;
        let payer = Payer {
            namespace: self.name(&stored.namespace),
            owner: self.name(&stored.owner),
            labels: Labels::parse(parts::pairs(&stored.labels))?,
            gpu_model: self.name(&stored.gpu_model),
        };
        Ok(Charge {
            payer: self.payers.get_or_insert(Arc::new(payer)).clone(),
            first: Time(stored.first),
            last: Time(stored.first.saturating_add(stored.length)),
            sums: Use { reserved: self.totals(stored.reserved), used: self.totals(stored.used) },
            runs: Runs { started, evicted, succeeded, failed },
        })
    }

    fn totals(&mut self, stored: Vec<pb::Total>) -> Totals {
        let total = |pb::Total { resource, low, high }| {
            let built_in = Resource::BUILT_IN.into_iter().find(|known| known.name() == resource);
            let resource = built_in.unwrap_or_else(|| Resource::Custom(self.name(&resource)));
            (resource, Total(i128::from(high) << 64 | i128::from(low)))
        };
        stored.into_iter().map(total).collect()
    }
}

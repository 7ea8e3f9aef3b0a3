//! Taking the census of GPUs, and storing each day's record.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use lattice_common::duration::between;

use super::{
    Context,
    candidate::{Gangs, snapshot},
};
use crate::{
    accounting::{Census, Day, Meter, State},
    cache::{CachedJob, JobIndex},
    fleet::Fleet,
    scheduler::Repairs,
};

/// A census looks at every node and pod, so a large fleet has them up to four times as far apart.
const PERIOD: Duration = Duration::from_millis(900);
const NODES_FOR_EACH_PERIOD: usize = 1500;

#[derive(Default)]
pub(crate) struct AccountingReconciler {
    meter: Option<Meter>,
    next: Timestamp,
}

impl AccountingReconciler {
    pub(crate) fn reconcile(
        &mut self,
        context: &Context<'_>,
        fleet: &Fleet,
        jobs: &JobIndex,
        gangs: &Gangs,
        repairs: &Repairs,
        reserved: &HashMap<String, i64>,
    ) {
        let (cache, now) = (context.cache, context.now);
        // If the clock is set back, the next time may be far off.
        if (Duration::from_nanos(1)..=PERIOD * 4).contains(&between(now, self.next)) {
            return;
        }
        let periods = (1 + fleet.gpu_nodes().count() / NODES_FOR_EACH_PERIOD).min(4);
        self.next = now + PERIOD * u32::try_from(periods).unwrap_or(1);
        let (mut snapshot, _) = snapshot(context, fleet, jobs, repairs);
        gangs.add_to(&mut snapshot);
        let census = Census::take(&snapshot, reserved);
        export(context, &census);

        let meter = self.meter.get_or_insert_with(|| {
            let all = cache.config_maps.all();
            let records = all.iter().filter(|map| map.labels().contains_key(Day::LABEL));
            Meter::resume(records.filter_map(|map| Day::read(map).ok()))
        });
        let stored =
            |number| Day::read(&*context.own_config_map(&Day::config_map_name(number))?).ok();
        let status = |namespace: &str, name: &str, uid: &str| match cache
            .jobs
            .get(namespace, name)
            .as_deref()
        {
            Some(CachedJob::Unfinished(job)) if job.metadata.uid.as_deref() == Some(uid) => {
                job.status.clone()
            }
            _ => cache.gangs.get(namespace, uid)?.status.clone(),
        };
        let none = [(State::LostToFaults, 0), (State::LostToPreemption, 0)];
        for (state, amount) in meter.advance(census, now, &stored, status).into_iter().chain(none) {
            let counter = context.metrics.lost_gpu_seconds.with_label_values(&[state.to_string()]);
            counter.inc_by(amount.unsigned_abs() / 1_000_000);
        }
        let today = meter.open.keys().next_back().copied();
        meter.open.retain(|number, day| {
            let is_outdated = Meter::is_outdated(day, stored(*number).as_ref());
            if is_outdated {
                context.publish(
                    day.metadata(),
                    Day::KEY,
                    serde_json::to_string(day).unwrap_or_default(),
                );
            }
            is_outdated || Some(*number) == today
        });
    }
}

fn export(context: &Context<'_>, census: &Census) {
    context.metrics.gpus.reset();
    for (state, queue, milli) in census.totals() {
        let gpus = f64::from(u32::try_from(milli).unwrap_or(u32::MAX)) / 1000.0;
        context.metrics.gpus.with_label_values(&[&state.to_string(), queue]).add(gpus);
    }
}

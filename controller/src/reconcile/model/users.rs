//! The jobs and services that need a model.

use std::rc::Rc;

use lattice_common::api::{JobPhase, LatticeService, ModelCache};

use crate::{
    cache::{Cached, JobIndex, JobInfo},
    compile::{Workload, service::pod_digest},
    models::demand::{Reach, User},
};

pub(super) fn all<'a>(
    jobs: &'a JobIndex,
    services: &'a [Rc<Cached<LatticeService>>],
    settings: &ModelCache,
) -> Vec<User<'a>> {
    let all = jobs.iter().map(of_job).chain(services.iter().map(|service| of_service(service)));
    all.filter(|user| {
        user.started_with.is_some_and(|kept| !kept.models.is_empty())
            || !user.names(settings).is_empty()
    })
    .collect()
}

fn of_job(info: &JobInfo) -> User<'_> {
    let job = &**info.job;
    let started_with = job.status.as_ref().and_then(|status| status.backends.as_ref());
    User {
        workload: Workload::from(job),
        keeps: started_with.filter(|_| !job.was_corrected()),
        started_with,
        is_waiting: job.phase() != JobPhase::Running,
        reach: match &info.shape {
            Some(shape) => Reach::Shape(shape),
            None if job.spec.gpu.is_some() => Reach::Nowhere,
            None => Reach::Selected,
        },
    }
}

fn of_service(service: &LatticeService) -> User<'_> {
    let status = service.status.as_ref();
    let started_with = status.and_then(|status| status.backends.as_ref());
    let is_edited =
        || status.is_none_or(|status| status.models_taken_for != Some(pod_digest(service)));
    User {
        workload: Workload::from(service),
        keeps: started_with.filter(|_| !is_edited()),
        started_with,
        is_waiting: status.is_none_or(|status| status.ready_replicas < status.replicas),
        reach: Reach::Selected,
    }
}

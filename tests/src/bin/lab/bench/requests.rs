//! Requests by verb and resource, as the API server counts them.

use std::collections::BTreeMap;

use lattice_lab::Lab;

pub(super) struct Requests(BTreeMap<String, f64>);

impl Requests {
    pub(super) fn so_far(lab: &Lab) -> Self {
        let (metrics, mut all) = (lab.get("/metrics"), BTreeMap::new());
        let lines = metrics.as_str().unwrap().lines();
        for line in lines.filter(|line| line.starts_with("apiserver_request_total{")) {
            let label = |name: &str| {
                line.split(&format!(",{name}=\"")).nth(1).unwrap().split('"').next().unwrap()
            };
            let what = ["verb", "resource", "subresource"].map(label).join(" ");
            *all.entry(what).or_default() +=
                line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
        }
        Self(all)
    }

    /// Those that have been made since, by anyone.
    pub(super) fn print_for_each_job(&self, lab: &Lab, jobs: f64) {
        let mut writes = 0.0;
        for (what, count) in Self::so_far(lab).0 {
            let each = (count - self.0.get(&what).unwrap_or(&0.0)) / jobs;
            if each >= 0.01 {
                println!("  {each:.2} for each job: {what}");
            }
            if !["GET", "LIST", "WATCH"].iter().any(|read| what.starts_with(read)) {
                writes += each;
            }
        }
        println!("  {writes:.1} writes for each job");
    }
}

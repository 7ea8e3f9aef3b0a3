mod backfill;
mod histories;
mod pod_sets;
mod scenarios;
mod simulation;
mod topology;

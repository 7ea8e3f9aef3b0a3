mod histories;
mod scenarios;
mod simulation;

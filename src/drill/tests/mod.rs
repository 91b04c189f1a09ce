mod plans;
mod scenarios;
mod verdicts;

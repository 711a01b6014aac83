//! A test's result, as JSON and in words.

use chipmedic_core::{Claim, Code, TestPass, TestResult, printable};
use serde::{Deserialize, Serialize};

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum TestOutcome {
    Passed,
    CouldNotRun,
    Failed,
}

impl TestOutcome {
    pub fn of(result: &TestResult) -> Self {
        match result {
            TestResult::Passed(_) => Self::Passed,
            TestResult::Failed(_) => Self::Failed,
            TestResult::CouldNotRun(_) => Self::CouldNotRun,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::CouldNotRun => "could-not-run",
            Self::Failed => "failed",
        }
    }

    pub fn in_words(self) -> String {
        self.as_str().replace('-', " ")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestView {
    pub outcome: TestOutcome,
    /// Why it could not run.
    pub cause: Option<String>,
    /// What failed or, after a pass, what degrades the device.
    pub faults: Vec<TestFault>,
    pub covered: Vec<String>,
    pub skipped: Vec<String>,
    pub speeds: Vec<TestSpeed>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestFault {
    pub code: Code,
    pub message: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TestSpeed {
    pub name: String,
    pub value: u64,
    pub unit: String,
}

impl TestView {
    pub fn of(result: &TestResult) -> Self {
        let (cause, mut pass) = match result.clone() {
            TestResult::Passed(pass) => (None, pass),
            TestResult::Failed(concerns) => (None, TestPass { concerns, ..TestPass::default() }),
            TestResult::CouldNotRun(cause) => (Some(printable(&cause)), TestPass::default()),
        };
        pass.skipped.extend(not_run(&pass).collect::<Vec<_>>());
        let TestPass { covered, skipped, speeds, concerns, .. } = pass;
        let fault = |claim: Claim| TestFault { code: claim.code, message: printable(&claim.message) };
        let plain = |texts: Vec<String>| texts.iter().map(|text| printable(text)).collect();
        Self {
            outcome: TestOutcome::of(result),
            cause,
            faults: concerns.into_iter().map(fault).collect(),
            covered: plain(covered),
            skipped: plain(skipped),
            speeds: speeds
                .into_iter()
                .map(|it| TestSpeed { name: it.name.to_string(), value: it.value, unit: it.unit })
                .collect(),
        }
    }
}

/// One line for the history. The faults have events of their own.
pub fn summary(result: &TestResult, device: &str) -> String {
    let with = |claims: &[Claim]| claims.iter().map(|it| format!(", with {}", it.code)).collect::<String>();
    match result {
        TestResult::CouldNotRun(cause) => format!("the self-test of {device} could not run: {cause}"),
        TestResult::Failed(claims) => format!("{device} failed its self-test{}", with(claims)),
        TestResult::Passed(pass) => {
            let not_run: String = not_run(pass).map(|it| format!("; {it}")).collect();
            format!("{device} passed its self-test{}{not_run}", with(&pass.concerns))
        }
    }
}

fn not_run(pass: &TestPass) -> impl Iterator<Item = String> {
    pass.not_run.iter().map(|cause| format!("a test could not run: {cause}"))
}

use std::path::Path;

use chipmedic_agent::files::Error;

use super::Problem;

/// Upstream's longest file has some 130. Each line may cost a warning.
const LINES_MAX: usize = 10_000;

pub(super) fn read(path: &Path) -> Result<String, Problem> {
    let text = chipmedic_agent::files::text_at_start(path).map_err(|error| problem(path, &error))?;
    if text.lines().count() > LINES_MAX {
        return Err(Problem::of(
            path,
            format!("has more than {LINES_MAX} lines; check that this is the right file"),
        ));
    }
    Ok(text)
}

pub(crate) fn problem(path: &Path, error: &Error) -> Problem {
    match error {
        Error::Io(error) => Problem::of(path, format!("cannot be read: {error}; check the path")),
        _ => Problem { line: error.line(), ..Problem::of(path, error) },
    }
}

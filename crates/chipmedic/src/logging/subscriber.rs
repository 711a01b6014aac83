//! Sets up `tracing`: the level, the format of a line, and where lines go.

use std::{fmt, sync::Mutex};

use chipmedic_agent::environment::Variable;
use chipmedic_core::printable;
use tracing::{Event, Level, Subscriber, field::Field};
use tracing_subscriber::{
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    layer::{Layer, SubscriberExt},
    registry::LookupSpan,
    util::SubscriberInitExt,
};

use super::LogFile;

/// The `tracing` target of entries that go only to the file, since standard error gets them in another way.
pub const FILE_ONLY: &str = "file";

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    /// The JSON of NVSentinel's Python programs, under this module's name.
    Json(&'static str),
}

/// `LOG_LEVEL` sets the level, unless a flag has.
pub fn init(format: Format, flagged: Option<Level>, file: Option<LogFile>) {
    let level = flagged.unwrap_or(
        match Variable::LogLevel.get().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "debug" => Level::DEBUG,
            "warn" | "warning" => Level::WARN,
            "error" => Level::ERROR,
            _ => Level::INFO,
        },
    );
    let lines = tracing_subscriber::fmt::layer()
        .log_internal_errors(false)
        .with_writer(std::io::stderr)
        .event_format(format);
    let filter = Targets::new().with_target("chipmedic", level);
    let copies = file.map(|file| {
        let copies =
            tracing_subscriber::fmt::layer().log_internal_errors(false).with_writer(Mutex::new(file));
        copies.event_format(format).with_filter(filter.clone().with_target(FILE_ONLY, level))
    });
    let _ = tracing_subscriber::registry().with(lines.with_filter(filter)).with(copies).try_init();
}

impl Format {
    pub fn line(self, level: &str, text: &str, exception: Option<&str>) -> String {
        let now = jiff::Timestamp::now();
        match self {
            Format::Text => format!("{now:.3} {level:7} {}", printable(text)),
            Format::Json(module) => {
                let mut entry = serde_json::json!({
                    "event": printable(text),
                    "level": level,
                    "timestamp": format!("{now:.6}"),
                    "module": module,
                    "version": chipmedic_agent::VERSION,
                });
                if let Some(exception) = exception {
                    entry["exception"] = printable(exception).into();
                }
                entry.to_string()
            }
        }
    }
}

impl<S, N> FormatEvent<S, N> for Format
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut parts = Vec::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            parts.push(match field.name() {
                "message" => format!("{value:?}"),
                _ => format!("{field}={value:?}"),
            });
        });
        let level = match *event.metadata().level() {
            Level::ERROR => "error",
            Level::WARN => "warning",
            Level::INFO => "info",
            _ => "debug",
        };
        writeln!(writer, "{}", self.line(level, &parts.join(" "), None))
    }
}

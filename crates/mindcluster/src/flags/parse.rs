//! Checks the flags' ranges and combinations, and gives them their meaning.

use std::{collections::BTreeMap, net::SocketAddr, num::NonZeroU8, time::Duration};

use super::{
    Flags, Healthz, Log, LogPath, TlsFiles,
    syntax::{self, FlagError, Value},
    table::{self, FLAGS, Flag, Kind, Support},
};
use crate::{HotReset, Slicing};

const HEALTHZ_PORT: u16 = 11251;

#[derive(Debug, PartialEq)]
pub enum Parsed {
    Run(Box<Flags>),
    Version,
    Help(String),
}

/// `arguments` are those after the program's name.
pub fn parse(arguments: &[String]) -> Result<Parsed, FlagError> {
    let Some(given) = syntax::read(arguments)?.map(Given) else { return Ok(Parsed::Help(table::help())) };
    if given.boolean("version") {
        return Ok(Parsed::Version);
    }
    given.check_ranges()?;
    let shares = u8::try_from(given.integer("shareDevCount")).ok().and_then(NonZeroU8::new);
    Ok(Parsed::Run(Box::new(Flags {
        volcano: given.boolean("volcanoType"),
        auto_stowing: given.boolean("autoStowing"),
        shares_per_chip: shares.unwrap_or(NonZeroU8::MIN),
        period: Duration::from_secs(given.integer("listWatchPeriod").unsigned_abs()),
        hot_reset: match given.integer("hotReset") {
            0 => HotReset::Inference,
            1 => HotReset::Jobs,
            2 => HotReset::Idle,
            _ => HotReset::Off,
        },
        third_party_wait: Duration::from_secs(given.integer("thirdPartyScanDelay").unsigned_abs()),
        slicing: given.slicing()?,
        edge: given.boolean("fdFlag"),
        slow_node: given.boolean("enableSlowNode"),
        single_die: given.boolean("useSingleDieMode"),
        healthz: given.healthz()?,
        log: given.log(),
        log_level: match given.integer("logLevel") {
            ..0 => tracing::Level::DEBUG,
            0 => tracing::Level::INFO,
            1 => tracing::Level::WARN,
            2.. => tracing::Level::ERROR,
        },
        warnings: given.warnings(),
    })))
}

struct Given(BTreeMap<&'static str, Value>);

impl Given {
    fn kind(name: &str) -> Option<Kind> {
        FLAGS.iter().find(|flag| flag.name == name).map(|flag| flag.kind)
    }

    fn boolean(&self, name: &str) -> bool {
        match self.0.get(name) {
            Some(&Value::Bool(value)) => value,
            _ => matches!(Self::kind(name), Some(Kind::Bool(true))),
        }
    }

    fn integer(&self, name: &str) -> i64 {
        match (self.0.get(name), Self::kind(name)) {
            (Some(&Value::Integer(value)), _) => value,
            (_, Some(Kind::Integer { default, .. })) => default,
            _ => 0,
        }
    }

    fn text(&self, name: &str) -> &str {
        if let Some(Value::Text(text)) = self.0.get(name) { text } else { "" }
    }

    fn check_ranges(&self) -> Result<(), FlagError> {
        for flag in FLAGS {
            let given = self.integer(flag.name);
            if let Kind::Integer { least, most, .. } = flag.kind
                && !(least..=most).contains(&given)
            {
                return Err(FlagError::Range { flag: flag.name, given, range: table::range(least, most) });
            }
        }
        Ok(())
    }

    fn slicing(&self) -> Result<Slicing, FlagError> {
        let (volcano, shares) = (self.boolean("volcanoType"), self.integer("shareDevCount"));
        let folder = self.text("softShareDevConfigDir");
        let unshared = (shares == 1, "-shareDevCount=1");
        // The modes' needs exclude each other, so at most one is chosen.
        let modes = [
            (
                !self.boolean("presetVirtualDevice"),
                "presetVirtualDevice=false",
                vec![(volcano, "-volcanoType=true"), unshared],
                Slicing::DynamicVnpus,
            ),
            (
                self.boolean("use310PMixedInsert"),
                "use310PMixedInsert",
                vec![(!volcano, "-volcanoType=false"), unshared],
                Slicing::MixedInsert,
            ),
            (
                !folder.is_empty(),
                "softShareDevConfigDir",
                vec![
                    (shares == 100, "-shareDevCount=100"),
                    (folder.starts_with('/'), "an absolute path"),
                    (volcano, "-volcanoType=true"),
                ],
                Slicing::SoftShares { config_dir: folder.into() },
            ),
        ];
        let mut chosen = Slicing::Static;
        for (_, setting, needs, slicing) in modes.into_iter().filter(|(is_asked, ..)| *is_asked) {
            if let Some((_, needs)) = needs.into_iter().find(|(is_met, _)| !is_met) {
                return Err(FlagError::Combination { setting, needs });
            }
            chosen = slicing;
        }
        Ok(chosen)
    }

    fn log(&self) -> Log {
        let (flag, usual) = match self.boolean("fdFlag") {
            true => ("edgeLogFile", "/var/alog/AtlasEdge_log/devicePlugin.log"),
            false => ("logFile", "/var/log/mindx-dl/devicePlugin/devicePlugin.log"),
        };
        let given = self.text(flag);
        Log {
            file: if given.is_empty() { LogPath::Usual(usual) } else { LogPath::Given(given.into()) },
            backups: self.integer("maxBackups").try_into().unwrap_or(usize::MAX),
            age: Duration::from_secs(self.integer("maxAge").unsigned_abs() * 86_400),
        }
    }

    fn healthz(&self) -> Result<Option<Healthz>, FlagError> {
        if !self.boolean("enable-healthz") {
            return Ok(None);
        }
        let given = self.text("healthz-address");
        let port = || given.parse::<u16>().ok().filter(|port| *port > 1024).map(|port| (None, port));
        let address = || given.parse::<SocketAddr>().ok().map(|address| (Some(address.ip()), address.port()));
        let place = if given.is_empty() { Some((None, HEALTHZ_PORT)) } else { port().or_else(address) };
        let (ip, port) = place.ok_or_else(|| FlagError::Value {
            flag: "healthz-address",
            given: given.to_owned(),
            expected: "a port from 1025 to 65535, or IP:PORT",
        })?;
        let lacks = |setting, needs| Err(FlagError::Combination { setting, needs });
        let tls = match (self.text("tls-cert-file"), self.text("tls-private-key-file")) {
            ("", "") => None,
            (_, "") => return lacks("tls-cert-file", "-tls-private-key-file"),
            ("", _) => return lacks("tls-private-key-file", "-tls-cert-file"),
            (certificate, key) => Some(TlsFiles { certificate: certificate.into(), key: key.into() }),
        };
        Ok(Some(Healthz { ip, port, tls }))
    }

    /// A warning for each flag that is not at its default, and yet changes nothing.
    fn warnings(&self) -> Vec<String> {
        let is_changed = |flag: &&Flag| match flag.kind {
            Kind::Bool(default) => self.boolean(flag.name) != default,
            Kind::Integer { default, .. } => self.integer(flag.name) != default,
            Kind::Text => !self.text(flag.name).is_empty(),
        };
        let warning = |flag: &Flag| match flag.support {
            Support::Needless => Some(format!("-{} has no effect. {}", flag.name, flag.meaning)),
            Support::With(other, value) if self.boolean(other) != value => {
                Some(format!("-{} has no effect unless -{other}={value}", flag.name))
            }
            _ if flag.name == "thirdPartyScanDelay" && self.integer("hotReset") < 1 => {
                Some(format!("-{} has no effect unless -hotReset is 1 or 2", flag.name))
            }
            Support::Honoured | Support::With(..) => None,
        };
        FLAGS.iter().filter(is_changed).filter_map(warning).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Parsed, FlagError> {
        parse(&line.split_whitespace().map(str::to_owned).collect::<Vec<_>>())
    }

    fn flags(line: &str) -> Flags {
        match parsed(line) {
            Ok(Parsed::Run(flags)) => *flags,
            other => panic!("{line}: {other:?}"),
        }
    }

    #[test]
    fn defaults_are_upstreams() {
        let expected = Flags {
            volcano: false,
            auto_stowing: true,
            shares_per_chip: NonZeroU8::MIN,
            period: Duration::from_secs(5),
            hot_reset: HotReset::Off,
            third_party_wait: Duration::from_secs(300),
            slicing: Slicing::Static,
            edge: false,
            slow_node: false,
            single_die: false,
            healthz: None,
            log: Log {
                file: LogPath::Usual("/var/log/mindx-dl/devicePlugin/devicePlugin.log"),
                backups: 30,
                age: Duration::from_secs(7 * 86_400),
            },
            log_level: tracing::Level::INFO,
            warnings: Vec::new(),
        };
        assert_eq!(flags(""), expected);
    }

    #[test]
    fn every_form_of_gos_syntax_is_read_and_the_last_value_wins() {
        let line = "-listWatchPeriod=1 --volcanoType -autoStowing=F --shareDevCount 0x10 -logLevel -1 \
                    --listWatchPeriod=1800 -hotReset 1 -thirdPartyScanDelay=9 \
                    -edgeLogFile -h -healthz-address=a=b --";
        let expected = Flags {
            volcano: true,
            auto_stowing: false,
            shares_per_chip: NonZeroU8::new(16).unwrap(),
            period: Duration::from_secs(1800),
            hot_reset: HotReset::Jobs,
            third_party_wait: Duration::from_secs(9),
            log_level: tracing::Level::DEBUG,
            ..flags("")
        };
        assert_eq!(Flags { warnings: Vec::new(), ..flags(line) }, expected);
        assert_eq!(parsed("-logLevel=9 -fdFlag -version").unwrap(), Parsed::Version);
    }

    #[test]
    fn upstreams_manifests_run() {
        for mode in ["", "-volcanoType=true", "-volcanoType=true -presetVirtualDevice=true"] {
            let log = "-logFile=/var/log/mindx-dl/devicePlugin/devicePlugin.log -logLevel=0";
            let flags = flags(&format!("-useAscendDocker=true {mode} {log}"));
            assert_eq!(flags.volcano, !mode.is_empty());
            assert_eq!(flags.warnings, [""; 0]);
        }
        let of_head = flags("-volcanoType=true --enable-healthz=true --healthz-address=11251");
        assert_eq!(
            (&of_head.healthz, of_head.warnings.len()),
            (&Some(Healthz { ip: None, port: 11251, tls: None }), 0)
        );
        assert_eq!(flags("-enable-healthz").healthz, of_head.healthz);
    }

    #[test]
    fn what_will_not_happen_is_a_warning() {
        let warnings =
            flags("-thirdPartyScanDelay=1 -getPodFromKubelet -linkdownTimeout=5 -checkCachedPods -edgeLogFile=a -tls-cert-file=b")
                .warnings;
        let named: Vec<_> = warnings.iter().filter_map(|warning| warning.split(' ').next()).collect();
        assert_eq!(
            named,
            [
                "-thirdPartyScanDelay",
                "-linkdownTimeout",
                "-getPodFromKubelet",
                "-edgeLogFile",
                "-tls-cert-file"
            ]
        );
        assert_eq!(flags("-hotReset=-1 -useSingleDieMode=false -softShareDevConfigDir="), flags(""));
    }

    #[test]
    fn a_bad_flag_is_an_error_that_names_it() {
        for (line, message) in [
            ("-volcanoType true", "-volcanoType=true, not -volcanoType true"),
            ("-autoStowing false -logLevel=1", "-autoStowing=false, not -autoStowing false"),
            ("-- -logLevel=1", "unexpected argument \"-logLevel=1\""),
            ("-", "unexpected argument \"-\""),
            ("---logLevel=1", "\"---logLevel=1\" is not a flag"),
            ("-=1", "\"-=1\" is not a flag"),
            ("-colour", "there is no flag -colour"),
            ("-volcanotype", "write -volcanoType"),
            ("-logLevel", "-logLevel needs a value"),
            ("-volcanoType=yes", "-volcanoType takes true or false, not \"yes\""),
            ("-listWatchPeriod=5s", "-listWatchPeriod takes a whole number"),
            ("-shareDevCount=+2", "-shareDevCount takes a whole number without a sign"),
            ("-thirdPartyScanDelay=-1", "-thirdPartyScanDelay must be 0 or more, not -1"),
            ("-presetVirtualDevice=false", "needs -volcanoType=true"),
            ("-presetVirtualDevice=false -volcanoType -shareDevCount=2", "needs -shareDevCount=1"),
            ("-use310PMixedInsert -volcanoType", "needs -volcanoType=false"),
            ("-use310PMixedInsert -shareDevCount=2", "needs -shareDevCount=1"),
            ("-enable-healthz -healthz-address=1024", "-healthz-address takes a port from 1025"),
            ("-enable-healthz -tls-cert-file=a", "needs -tls-private-key-file"),
            ("-enable-healthz -tls-private-key-file=a", "needs -tls-cert-file"),
            ("-softShareDevConfigDir=/a -shareDevCount=100", "needs -volcanoType=true"),
            ("-softShareDevConfigDir=/a", "needs -shareDevCount=100"),
            ("-softShareDevConfigDir=a -shareDevCount=100", "needs an absolute path"),
        ] {
            let error = parsed(line).unwrap_err().to_string();
            assert!(error.contains(message), "{line}: {error}");
        }
    }

    #[test]
    fn ranges_end_where_upstreams_do() {
        for (flag, least, most) in [
            ("listWatchPeriod", 3, 1800),
            ("hotReset", -1, 2),
            ("shareDevCount", 1, 100),
            ("deviceResetTimeout", 10, 600),
            ("linkdownTimeout", 1, 30),
            ("logLevel", -1, 3),
            ("maxAge", 7, 700),
            ("maxBackups", 1, 180),
        ] {
            let accepted =
                [least - 1, least, most, most + 1].map(|n| parsed(&format!("-{flag}={n}")).is_ok());
            assert_eq!(accepted, [false, true, true, false], "{flag}");
        }
    }

    #[test]
    fn each_mode_has_its_flag() {
        for (line, slicing) in [
            ("-presetVirtualDevice=false -volcanoType", Slicing::DynamicVnpus),
            (
                "-softShareDevConfigDir /a -shareDevCount=100 -volcanoType",
                Slicing::SoftShares { config_dir: "/a".into() },
            ),
            ("-use310PMixedInsert", Slicing::MixedInsert),
        ] {
            assert_eq!(flags(line).slicing, slicing);
        }
        assert!(
            flags("-fdFlag").edge
                && flags("-enableSlowNode").slow_node
                && flags("-useSingleDieMode").single_die
        );
    }

    #[test]
    fn help_shows_every_flag_with_a_default_that_runs() {
        let Ok(Parsed::Help(help)) = parsed("-volcanoType --help -colour") else { panic!("no help") };
        assert_eq!(parsed("-h").unwrap(), Parsed::Help(help.clone()));
        let shown: Vec<_> = help
            .lines()
            .filter(|line| line.starts_with("  -"))
            .flat_map(|line| line.split_whitespace().next())
            .collect();
        assert_eq!(shown.len(), FLAGS.len());
        let defaults = flags(&shown.join(" ").replace('"', ""));
        assert_eq!(Flags { warnings: Vec::new(), ..defaults }, flags(""));
        assert!(flags(help.split_once("Example").unwrap().1.split_once("ascend").unwrap().1).volcano);
    }
}

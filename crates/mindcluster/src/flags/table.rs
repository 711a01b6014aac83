//! Every flag of upstream's, and the help text made from them.

pub(super) struct Flag {
    pub name: &'static str,
    pub kind: Kind,
    pub support: Support,
    pub meaning: &'static str,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// With its default.
    Bool(bool),
    Integer {
        default: i64,
        least: i64,
        most: i64,
        is_signed: bool,
    },
    Text,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Support {
    Honoured,
    /// Honoured only while this boolean flag has this value.
    With(&'static str, bool),
    Needless,
}

const fn flag(name: &'static str, kind: Kind, support: Support, meaning: &'static str) -> Flag {
    Flag { name, kind, support, meaning }
}

const fn integer(default: i64, least: i64, most: i64) -> Kind {
    Kind::Integer { default, least, most, is_signed: true }
}

pub(super) const FLAGS: &[Flag] = {
    use Kind::{Bool, Text};
    use Support::{Honoured, Needless, With};
    const HEALTHZ: Support = With("enable-healthz", true);
    const SHARES: Kind = Kind::Integer { default: 1, least: 1, most: 100, is_signed: false };
    &[
        flag("volcanoType", Bool(false), Honoured, "Volcano picks the chips"),
        flag("autoStowing", Bool(true), Honoured, "false: a recovered chip waits for an operator"),
        flag("shareDevCount", SHARES, Honoured, "Shares of each 310P or 310B chip; others are not shared"),
        flag("listWatchPeriod", integer(5, 3, 1800), Honoured, "Seconds between full checks of the chips"),
        flag("logLevel", integer(0, -1, 3), Honoured, "-1 debug, 0 info, 1 warnings, 2 or 3 errors"),
        flag("version", Bool(false), Honoured, "Print the version"),
        flag("hotReset", integer(-1, -1, 2), Honoured, "Reset: 0 inference, 1 under jobs, 2 when idle"),
        flag("thirdPartyScanDelay", integer(300, 0, i64::MAX), Honoured, "Seconds for an outside reset"),
        flag("presetVirtualDevice", Bool(true), Honoured, "false: a vNPU is made for each pod"),
        flag("softShareDevConfigDir", Text, Honoured, "Turns on soft sharing, with this folder"),
        flag("use310PMixedInsert", Bool(false), Honoured, "A resource for each kind of 310P card"),
        flag("useSingleDieMode", Bool(false), Honoured, "A container may have one die of an A3 card"),
        flag("enableSlowNode", Bool(false), Honoured, "Containers get variables for finding slow nodes"),
        flag("fdFlag", Bool(false), Honoured, "Edge mode"),
        flag("logFile", Text, With("fdFlag", false), "Else /var/log/mindx-dl/devicePlugin/devicePlugin.log"),
        flag("maxAge", integer(7, 7, 700), Honoured, "Days for which a full log file is kept"),
        flag("maxBackups", integer(30, 1, 180), Honoured, "Full log files, of 20 MiB, that are kept"),
        flag("enable-healthz", Bool(false), Honoured, "Answer GET / for a liveness probe"),
        flag("useAscendDocker", Bool(true), Needless, "As upstream: ASCEND_DOCKER_RUNTIME=True decides"),
        flag("linkdownTimeout", integer(30, 1, 30), Needless, "As upstream: faultCustomization.json decides"),
        flag("deviceResetTimeout", integer(60, 10, 600), Needless, "A late chip is offered when it comes"),
        flag("dealWatchHandler", Bool(false), Needless, "The pod watch repairs itself"),
        flag("checkCachedPods", Bool(true), Needless, "The pod watch repairs itself"),
        flag("getPodFromKubelet", Bool(false), Needless, "Pods come from the API server"),
        flag("edgeLogFile", Text, With("fdFlag", true), "Else /var/alog/AtlasEdge_log/devicePlugin.log"),
        flag("healthz-address", Text, HEALTHZ, "Its port, or IP:PORT; else 11251"),
        flag("tls-cert-file", Text, HEALTHZ, "Its certificate, in PEM, for HTTPS"),
        flag("tls-private-key-file", Text, HEALTHZ, "That certificate's key"),
    ]
};

pub(super) fn range(least: i64, most: i64) -> String {
    if most == i64::MAX { format!("{least} or more") } else { format!("{least} to {most}") }
}

pub(super) fn help() -> String {
    let mut text = "Serve Ascend NPUs to Kubernetes, with the flags of MindCluster's device plugin\n\n\
        Usage: chipmedic compat ascend [FLAGS]\n\n\
        Write -name=value, --name=value or -name value. A boolean is -name or -name=false.\n\
        Each flag is shown with its default.\n"
        .to_owned();
    for (is_needless, heading) in [(false, "Flags"), (true, "Accepted, with no effect")] {
        text += &format!("\n{heading}:\n");
        for Flag { name, kind, meaning, .. } in
            FLAGS.iter().filter(|flag| (flag.support == Support::Needless) == is_needless)
        {
            let (default, range) = match *kind {
                Kind::Bool(default) => (default.to_string(), String::new()),
                Kind::Integer { default, least, most, .. } => {
                    (default.to_string(), format!(" ({})", range(least, most)))
                }
                Kind::Text => ("\"\"".to_owned(), String::new()),
            };
            text += &format!("  {:<27} {meaning}{range}\n", format!("-{name}={default}"));
        }
    }
    text + "\nExample:\n  NODE_NAME=node1 chipmedic compat ascend -volcanoType=true -logLevel=0\n"
}

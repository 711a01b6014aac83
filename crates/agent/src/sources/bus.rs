//! The PCI bus as a source: which accelerators sysfs shows.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use chipmedic_core::{BlindCause, BusEntry, Input, PciAddress, SourceName};

use crate::{Host, engine::EngineHandle};

const INTERVAL: Duration = Duration::from_secs(2);

pub const NAME: &str = "pci";

pub fn source() -> SourceName {
    SourceName::new(NAME)
}

/// What sysfs says of one function on the bus.
#[derive(Clone)]
pub struct PciFunction {
    pub address: PciAddress,
    pub vendor: u32,
    pub device: u32,
    pub class: u32,
    /// The kernel driver that is bound to it.
    pub driver: Option<String>,
}

pub struct Bus<I> {
    dir: PathBuf,
    /// Gives the device that a function is, if a backend watches it.
    identify: I,
    /// The function at each address, or None if nobody watches it. A server has hundreds, so each is read once.
    known: BTreeMap<OsString, Option<PciFunction>>,
}

impl<I: Fn(&PciFunction) -> Option<BusEntry>> Bus<I> {
    pub fn new(dir: &Path, identify: I) -> Self {
        Self { dir: dir.to_owned(), identify, known: BTreeMap::new() }
    }

    /// Reads only what the kernel has cached, so a dead device cannot block it.
    pub fn scan(&mut self) -> io::Result<Vec<BusEntry>> {
        let mut known = BTreeMap::new();
        for entry in fs::read_dir(&self.dir)? {
            let name = entry?.file_name();
            // A device that is just coming or going is unreadable, and is looked at again next time.
            if let Some(function) = self.known.remove(&name).or_else(|| self.read(&self.dir.join(&name))) {
                known.insert(name, function);
            }
        }
        self.known = known;
        if self.known.is_empty() {
            return Err(io::Error::other("it shows no device at all"));
        }
        let entry = |(name, function): (&OsString, &Option<PciFunction>)| {
            let function = function.clone()?;
            let driver = fs::read_link(self.dir.join(name).join("driver")).ok();
            let driver =
                driver.as_deref().and_then(Path::file_name).map(|name| name.to_string_lossy().into());
            (self.identify)(&PciFunction { driver, ..function })
        };
        Ok(self.known.iter().filter_map(entry).collect())
    }

    /// None if the folder cannot be read; `Some(None)` if it is nothing that we watch.
    fn read(&self, dir: &Path) -> Option<Option<PciFunction>> {
        let number = |file: &str| {
            u32::from_str_radix(fs::read_to_string(dir.join(file)).ok()?.trim().strip_prefix("0x")?, 16).ok()
        };
        let (vendor, device, class) = (number("vendor")?, number("device")?, number("class")?);
        let function = PciFunction {
            address: dir.file_name()?.to_str()?.parse().ok()?,
            vendor,
            device,
            class,
            driver: None,
        };
        // A virtual function is a slice of a device, which the driver does not list as one.
        Some(Some(function).filter(|it| (self.identify)(it).is_some() && !dir.join("physfn").exists()))
    }
}

/// Scans the bus periodically. Returns after the first scan, so that devices have names before any fault.
pub async fn watch(
    host: &Host,
    identify: impl Fn(&PciFunction) -> Option<BusEntry> + 'static,
    engine: EngineHandle,
) {
    let (mut bus, pause) = (Bus::new(&host.pci_devices, identify), host.clock.real(INTERVAL));
    let mut last_sight = None;
    let mut look = async move || {
        let sight = match bus.scan() {
            Ok(entries) => {
                engine.input(&source(), Input::Bus(entries)).await;
                Input::Seeing
            }
            Err(cause) => {
                Input::Blind(BlindCause::Unreachable(format!("cannot read {}: {cause}", bus.dir.display())))
            }
        };
        if last_sight.replace(sight.clone()).as_ref() != Some(&sight) {
            engine.input(&source(), sight).await;
        }
    };
    look().await;
    tokio::task::spawn_local(async move {
        loop {
            tokio::time::sleep(pause).await;
            look().await;
        }
    });
}

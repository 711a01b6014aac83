//! The environment variables that the product reads. Their names are public.

macro_rules! variables {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Variable { $($variant),* }
        pub const NAMES: &[&str] = &[$($name),*];
    };
}

variables! {
    AscendDockerRuntime "ASCEND_DOCKER_RUNTIME",
    DevicePluginDir "CHIPMEDIC_DEVICE_PLUGIN_DIR",
    HostRoot "CHIPMEDIC_HOST_ROOT",
    Hostname "HOSTNAME",
    Kubeconfig "KUBECONFIG",
    KubernetesServiceHost "KUBERNETES_SERVICE_HOST",
    LdLibraryPath "LD_LIBRARY_PATH",
    LogLevel "LOG_LEVEL",
    NodeName "NODE_NAME",
    NotifySocket "NOTIFY_SOCKET",
    Path "PATH",
    PodResourcesSocket "CHIPMEDIC_POD_RESOURCES_SOCKET",
    RasNetRootPath "RAS_NET_ROOT_PATH",
    Term "TERM",
}

impl Variable {
    pub fn name(self) -> &'static str {
        NAMES[self as usize]
    }

    /// The value, or None if it is unset or blank.
    pub fn get(self) -> Option<String> {
        std::env::var(self.name()).ok().filter(|value| !value.trim().is_empty())
    }
}

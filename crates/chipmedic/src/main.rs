//! The binary, which aborts on any panic.

fn main() -> std::process::ExitCode {
    // An agent that has lost one thread or task would look alive. Let its supervisor restart it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    chipmedic::main()
}

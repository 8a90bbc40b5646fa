//! Runs a workload of `netty/Workloads.java`, with the jars of Debian's `libnetty-java`.

use std::process::{Command, Stdio};

use crate::suite::scale::{Figure, Scale};

const JARS: &str = "/usr/share/java/netty-common.jar:/usr/share/java/jctools-core.jar";

/// Has no smoke size, so that CI needs no Java.
pub fn run_workload(workload: &str, figure_name: &'static str, scale: Scale) -> Vec<Figure> {
    if scale.smoke {
        return Vec::new();
    }
    let output = Command::new("java")
        .args(["-Xms8g", "-Xmx8g", "-XX:+AlwaysPreTouch", "-cp", JARS])
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/netty/Workloads.java"))
        .args([workload, &scale.timers.to_string(), &scale.threads.to_string()])
        .stderr(Stdio::inherit())
        .output()
        .expect("`java` must be on the PATH");
    assert!(output.status.success(), "Netty failed at {workload}; is libnetty-java installed?");
    vec![(figure_name, String::from_utf8_lossy(&output.stdout).trim().parse().unwrap())]
}

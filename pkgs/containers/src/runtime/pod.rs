//! Making the OCI configuration of a pod's container into that of one in the empty network namespace.

use super::oci::{ANNOTATION, DEFAULT_SYSCTLS, check_sysctls};
use crate::kernel::namespace;
use serde_json::{Value, json};

/// `hook` is the command that must succeed before the container runs.
pub fn adapt(config: &mut Value, hook: &[&str]) -> Result<(), String> {
    let namespaces = config.pointer_mut("/linux/namespaces").and_then(Value::as_array_mut);
    let Some(network) = namespaces.and_then(|all| all.iter_mut().find(|one| one["type"] == "network")) else {
        return Err(
            "the pod asks for the host's network; remove its hostNetwork or its runtimeClassName".into()
        );
    };
    network["path"] = namespace::PATH.into();

    if let Some(sysctls) = config.pointer_mut("/linux/sysctl").and_then(Value::as_object_mut) {
        sysctls.retain(|name, _| !DEFAULT_SYSCTLS.contains(&name.as_str()));
        check_sysctls(sysctls.keys())?;
    }
    // containerd can be told to pass on a pod's annotations, and another hook would believe this one.
    config.get_mut("annotations").and_then(Value::as_object_mut).map(|all| all.remove(ANNOTATION));

    // Every container is given it by default. Ping works without it.
    let sets = config.pointer_mut("/process/capabilities").and_then(Value::as_object_mut);
    for set in sets.into_iter().flat_map(|sets| sets.values_mut()).filter_map(Value::as_array_mut) {
        set.retain(|name| name != "CAP_NET_RAW");
    }

    let mut hooks = config["hooks"].as_object().cloned().unwrap_or_default();
    let others = hooks.get("createRuntime").and_then(Value::as_array).cloned().unwrap_or_default();
    let ours = json!({ "path": hook[0], "args": hook });
    hooks.insert("createRuntime".into(), [ours].into_iter().chain(others).collect());
    config["hooks"] = hooks.into();
    Ok(())
}

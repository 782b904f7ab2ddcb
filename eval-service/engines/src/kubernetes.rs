//! Containers as pods of a Kubernetes cluster.

use std::time::{Duration, Instant};

use anyhow::Context;
use dsh_eval_core::{
    error::{Error, Result},
    model::{stream::Stream, unit::Unit},
};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{
    Api, Client,
    api::{AttachParams, DeleteParams, ListParams, PostParams},
};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWriteExt};
use tokio_stream::StreamExt;
use tokio_util::io::ReaderStream;

use crate::engine::{
    ContainerInfo, CreateRequest, Engine, IDLE_SCRIPT, OWNER_LABEL, Pipes, create_engine_error,
    list_writable_directories,
};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const PIPE_BYTES: usize = 64 << 10;
/// A pod requests this fraction of its limits, since an agent mostly waits for its model.
const REQUESTED_FRACTION: f64 = 0.25;
/// The reasons of a waiting container that do not resolve by themselves.
const FATAL_WAITING_REASONS: [&str; 5] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerError",
];

/// The operator's settings for a cluster.
pub struct ClusterOptions {
    /// `None` selects the namespace of the client's configuration.
    pub namespace: Option<String>,
    pub pod_start_timeout: Duration,
}

pub(crate) struct Cluster {
    pods: Api<Pod>,
    secrets: Api<Secret>,
    start_timeout: Duration,
}

fn convert_kube_error(error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) => {
            create_engine_error(format!("Kubernetes says: {}", status.message))
        }
        _ => {
            create_engine_error("the Kubernetes API does not answer, or does not let a command run")
        }
    }
}

/// The client's own timeout is off, since it would also end a long command.
async fn call_with_timeout<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    tokio::time::timeout(CALL_TIMEOUT, request)
        .await
        .map_err(|_| create_engine_error("the Kubernetes API does not answer"))?
        .map_err(convert_kube_error)
}

impl Cluster {
    pub async fn connect_cluster(options: ClusterOptions) -> anyhow::Result<Self> {
        let mut config = kube::Config::infer()
            .await
            .context("find a Kubernetes cluster")?;
        config.read_timeout = None;
        config.default_namespace = options.namespace.unwrap_or(config.default_namespace);
        let client = Client::try_from(config)?;

        Ok(Self {
            pods: Api::default_namespaced(client.clone()),
            secrets: Api::default_namespaced(client),
            start_timeout: options.pod_start_timeout,
        })
    }

    /// The pod, unless it is being terminated.
    async fn get_live_pod(&self, name: &str) -> Result<Value> {
        let pod = json!(
            call_with_timeout(self.pods.get_opt(name))
                .await?
                .ok_or_else(|| create_engine_error("the pod was deleted"))?
        );
        let status = &pod["status"];
        let completion = &status["containerStatuses"][0]["state"]["terminated"];
        let disruption = find_condition(&pod, "DisruptionTarget", "True");
        let cause = [status, disruption, completion]
            .into_iter()
            .find(|section| section["reason"].is_string())
            .map(format_reason);
        match cause {
            Some(cause) => Err(create_engine_error(format!("the pod was ended: {cause}"))),
            None if pod["metadata"]["deletionTimestamp"].is_string() => {
                Err(create_engine_error("the pod was deleted"))
            }
            None => Ok(pod),
        }
    }
}

fn find_condition<'a>(pod: &'a Value, kind: &str, status: &str) -> &'a Value {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions
        .find(|condition| condition["type"] == kind && condition["status"] == status)
        .unwrap_or(&Value::Null)
}

fn format_reason(section: &Value) -> String {
    ["reason", "message"]
        .iter()
        .filter_map(|key| section[key].as_str())
        .collect::<Vec<_>>()
        .join(": ")
}

fn build_pod(request: &CreateRequest) -> Result<Pod> {
    let CreateRequest {
        name,
        labels,
        unit,
        keys,
    } = request;
    let user_ids: Result<Vec<u32>, _> = unit
        .user
        .iter()
        .flat_map(|user| user.split(':'))
        .map(str::parse)
        .collect();
    let user_ids = user_ids.map_err(|_| {
        create_engine_error("in Kubernetes a unit's user is a number, or two such as 1000:1000")
    })?;

    let mut volumes = Vec::new();
    let mut mounts = Vec::new();
    for (index, directory) in list_writable_directories(unit).into_iter().enumerate() {
        let volume_name = format!("area{index}");
        volumes.push(json!({"name": volume_name, "emptyDir": {}}));
        mounts.push(json!({"name": volume_name, "mountPath": directory}));
    }

    // A label's value must be short and plain, so the cell id is only an annotation.
    let mut pod_labels = labels.clone();
    pod_labels.retain(|key, _| !key.ends_with("/cell"));
    let network = unit.network.as_deref().unwrap_or("default");
    pod_labels.insert("dsh-eval/network".into(), network.into());

    // An image that was loaded onto the nodes can be found only by its name.
    let has_registry_digest = unit.digest.contains('@') && !unit.digest.contains("import-");
    let image = if has_registry_digest {
        &unit.digest
    } else {
        &unit.image
    };

    let container = json!({
        "name": "cell",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["/bin/sh", "-c", IDLE_SCRIPT],
        "workingDir": "/",
        "envFrom": (!keys.is_empty()).then(|| json!([{"secretRef": {"name": name}}])),
        "volumeMounts": mounts,
        "resources": {
            "limits": build_resources(unit, 1.0),
            "requests": build_resources(unit, REQUESTED_FRACTION),
        },
        "securityContext": {
            "runAsUser": user_ids.first(),
            "runAsGroup": user_ids.get(1),
            "readOnlyRootFilesystem": true,
            "allowPrivilegeEscalation": false,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    Ok(serde_json::from_value(json!({
        "metadata": {"name": name, "labels": pod_labels, "annotations": labels},
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "activeDeadlineSeconds": unit.lifetime_seconds,
            "terminationGracePeriodSeconds": 1,
            "volumes": volumes,
            "containers": [container],
        },
    }))?)
}

/// A fraction of the unit's CPU and memory limits.
fn build_resources(unit: &Unit, fraction: f64) -> Value {
    let millicores = (unit.cpus * fraction * 1000.0).ceil();
    let memory_bytes = (unit.memory_bytes as f64 * fraction) as u64;
    json!({"cpu": format!("{millicores}m"), "memory": memory_bytes.to_string()})
}

#[async_trait::async_trait]
impl Engine for Cluster {
    fn injects_keys(&self) -> bool {
        true
    }

    /// Only a node can resolve an image.
    async fn resolve_digest(&self, _: &str) -> Result<Option<String>> {
        Ok(None)
    }

    async fn create_container(&self, request: &CreateRequest<'_>) -> Result<String> {
        let start_time = Instant::now();
        let name = request.name;
        let pod = call_with_timeout(
            self.pods
                .create(&PostParams::default(), &build_pod(request)?),
        )
        .await?;
        if !request.keys.is_empty() {
            // The Secret is deleted with its pod, so the service needs no right to read, list or
            // delete Secrets.
            let owner =
                json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod.metadata.uid});
            let keys: std::collections::BTreeMap<_, _> = request.keys.iter().cloned().collect();
            let secret = json!({
                "metadata": {"name": name, "ownerReferences": [owner]},
                "immutable": true,
                "stringData": keys,
            });
            call_with_timeout(
                self.secrets
                    .create(&PostParams::default(), &serde_json::from_value(secret)?),
            )
            .await?;
        }
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let pod = self.get_live_pod(name).await?;
            let container = &pod["status"]["containerStatuses"][0];
            let waiting = &container["state"]["waiting"];
            if container["state"]["running"].is_object() {
                return Ok(container["imageID"]
                    .as_str()
                    .unwrap_or_default()
                    .trim_start_matches("docker-pullable://")
                    .into());
            } else if FATAL_WAITING_REASONS
                .iter()
                .any(|reason| waiting["reason"] == *reason)
                || start_time.elapsed() > self.start_timeout
            {
                return Err(create_engine_error(format!(
                    "the pod did not start: {}{}",
                    format_reason(find_condition(&pod, "PodScheduled", "False")),
                    format_reason(waiting)
                )));
            }
        }
    }

    async fn exec_command(
        &self,
        name: &str,
        argv: Vec<String>,
        Pipes { mut input, output }: Pipes,
    ) -> Result<i32> {
        let options = AttachParams::default()
            .stdin(true)
            .max_stdin_buf_size(PIPE_BYTES)
            .max_stdout_buf_size(PIPE_BYTES);
        let mut process = call_with_timeout(self.pods.exec(name, argv, &options)).await?;
        let (Some(mut stdin), Some(stdout), Some(stderr), Some(status)) = (
            process.stdin(),
            process.stdout(),
            process.stderr(),
            process.take_status(),
        ) else {
            return Err(create_engine_error(
                "Kubernetes did not attach to the command",
            ));
        };
        // A program may end without reading its input.
        let write_input = async {
            while let Some(bytes) = input.recv().await {
                stdin.write_all(&bytes).await?;
            }
            stdin.shutdown().await
        };
        let forward_output = async |stream: Stream, pipe: Box<dyn AsyncRead + Send + Unpin>| {
            let mut chunks = ReaderStream::with_capacity(pipe, PIPE_BYTES);
            while let Some(Ok(bytes)) = chunks.next().await {
                let _ = output.send((stream, bytes)).await;
            }
        };
        let completion = async {
            tokio::join!(
                status,
                forward_output(Stream::Stdout, Box::new(stdout)),
                forward_output(Stream::Stderr, Box::new(stderr))
            )
            .0
        };
        let status = tokio::select! {
            status = completion => json!(status),
            never = async {
                let _ = write_input.await;
                std::future::pending().await
            } => never,
        };
        let code = status["details"]["causes"][0]["message"]
            .as_str()
            .and_then(|code| code.parse().ok());
        code.or((status["status"] == "Success").then_some(0))
            .ok_or_else(|| {
                create_engine_error(format!(
                    "the command in the pod was cut off {}",
                    format_reason(&status)
                ))
            })
    }

    async fn require_running(&self, name: &str) -> Result<()> {
        self.get_live_pod(name).await.map(drop)
    }

    async fn remove_container(&self, name: &str) -> Result<()> {
        let deleted = async {
            match self.pods.delete(name, &DeleteParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
                deleted => deleted.map(drop),
            }
        };
        call_with_timeout(deleted).await
    }

    async fn list_containers(&self, owner: &str) -> Result<Vec<ContainerInfo>> {
        let pods = call_with_timeout(
            self.pods
                .list_metadata(&ListParams::default().labels(&format!("{OWNER_LABEL}={owner}"))),
        )
        .await?;
        let live_pods = pods
            .into_iter()
            .map(|pod| pod.metadata)
            .filter(|pod| pod.deletion_timestamp.is_none());
        Ok(live_pods
            .filter_map(|pod| {
                Some(ContainerInfo {
                    name: pod.name?,
                    labels: pod.annotations.unwrap_or_default(),
                })
            })
            .collect())
    }
}

variable "name" {
  description = "Names the group, the role and the rest. Unique in the account."
  type        = string
  default     = "cartage"
}

variable "cluster" {
  description = "Temporal's address: temporals://HOST:PORT/NAMESPACE, or temporal://… without TLS."
  type        = string

  validation {
    condition     = can(regex("^temporals?://[\\w.-]+:\\d+/[\\w.-]+$", var.cluster))
    error_message = "Write temporals://HOST:PORT/NAMESPACE."
  }
  validation {
    condition     = startswith(var.cluster, "temporals://") || !contains(keys(var.secret_variables), "TEMPORAL_API_KEY")
    error_message = "Workers refuse to send an API key without TLS. Use temporals://."
  }
}

variable "binary" {
  description = "Where in S3 the cartage binary is, and its SHA-256."
  type        = object({ bucket = string, key = string, sha256 = string })

  validation {
    condition     = can(regex("^[0-9a-f]{64}$", var.binary.sha256))
    error_message = "sha256 is 64 hex digits, as sha256sum prints them."
  }
}

variable "subnet_ids" {
  description = "Subnets of one VPC, one for each zone, with routes to S3, Secrets Manager and Temporal."
  type        = list(string)

  validation {
    condition     = length(var.subnet_ids) >= 2
    error_message = "Give subnets in at least two zones, since spot capacity can vanish from one."
  }
}

variable "sources" {
  description = "What the workers may read. `delete` is for move and release, and `restore` for --restore."
  type = list(object({
    bucket      = string
    prefix      = optional(string, "")
    kms_key_arn = optional(string)
    delete      = optional(bool, false)
    restore     = optional(bool, false)
  }))
  default = []
}

variable "target" {
  description = "Where the workers may write, in this account or another. `delete` is for sync --delete. Null if it is not on AWS."
  type = object({
    bucket      = string
    prefix      = optional(string, "")
    kms_key_arn = optional(string)
    delete      = optional(bool, false)
  })
  default = null
}

variable "jobs" {
  description = "The prefix that holds the jobs' folders."
  type        = object({ bucket = string, prefix = string, kms_key_arn = optional(string) })

  validation {
    condition     = trim(var.jobs.prefix, "/") != ""
    error_message = "Workers may delete anything beneath this prefix, so it cannot be the whole bucket."
  }
}

variable "all_versions" {
  description = "Grants what --all-versions needs: old versions, retention and legal holds."
  type        = bool
  default     = false
}

variable "secret_variables" {
  description = "Variables such as TEMPORAL_API_KEY, each with the ARN of the secret that is its value."
  type        = map(string)
  default     = {}

  validation {
    condition     = alltrue([for name, arn in var.secret_variables : can(regex("^\\w+=arn:[\\w-]+:secretsmanager:\\S+$", "${name}=${arn}"))])
    error_message = "Give each variable's name and the ARN of a secret in Secrets Manager, never the secret itself."
  }
}

variable "secret_files" {
  description = "Variables such as TEMPORAL_TLS_CLIENT_KEY_PATH, each with the ARN of the secret that its file holds."
  type        = map(string)
  default     = {}

  validation {
    condition     = alltrue([for name, arn in var.secret_files : can(regex("^\\w+=arn:[\\w-]+:secretsmanager:\\S+$", "${name}=${arn}"))])
    error_message = "Give each variable's name and the ARN of a secret in Secrets Manager, never the secret itself."
  }
}

variable "secrets_kms_key_arn" {
  description = "The key that encrypts those secrets, if it is your own."
  type        = string
  default     = null
}

variable "environment" {
  description = "Variables that are not secret, such as CARTAGE_OPTIONS and TEMPORAL_TLS_SERVER_NAME. They go into user data."
  type        = map(string)
  default     = {}

  validation {
    condition     = !anytrue([for name in keys(var.environment) : can(regex("(_KEY|TOKEN|SECRET|PASSWORD|CONNECTION_STRING)", name))])
    error_message = "That looks like a secret. Put it in Secrets Manager, and name it in secret_variables or secret_files."
  }
}

variable "min_workers" {
  description = "The fewest workers. The scaling policy cannot grow a fleet of none."
  type        = number
  default     = 1
}

variable "max_workers" {
  description = "The most workers. Make it min_workers for a fixed size, and both 0 to switch the fleet off."
  type        = number
  default     = 10

  validation {
    condition     = var.max_workers >= var.min_workers
    error_message = "max_workers is below min_workers."
  }
}

variable "target_cpu_percent" {
  description = "The fleet grows while its mean CPU use is above this, and shrinks below it."
  type        = number
  default     = 20
}

variable "on_demand_workers" {
  description = "How many of the workers are not spot instances."
  type        = number
  default     = 0
}

variable "instance_types" {
  description = "The more types, the rarer the interruptions. They must fit the binary and the image."
  type        = list(string)
  default     = ["c5n.large", "c6in.large", "m5n.large", "m6in.large", "c6i.large", "c6a.large", "c7i.large"]
}

variable "image_parameter" {
  description = "The SSM parameter that names the image. It needs cloud-init, systemd, curl and the AWS CLI, and its root at /dev/xvda."
  type        = string
  default     = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"
}

variable "disk_gib" {
  description = "The size of each worker's disk, on which it sorts receipts."
  type        = number
  default     = 100
}

variable "egress_ports" {
  description = "The TCP ports that workers may reach, besides Temporal's. Add 22 for SFTP."
  type        = list(number)
  default     = [443]
}

terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

data "aws_partition" "this" {}

data "aws_region" "this" {}

data "aws_ssm_parameter" "image" {
  name = var.image_parameter
}

data "aws_subnet" "first" {
  id = var.subnet_ids[0]
}

locals {
  environment = merge({ AWS_REGION = data.aws_region.this.region }, var.environment, {
    CARTAGE_CLUSTER  = var.cluster
    SECRET_VARIABLES = join(" ", [for name, arn in var.secret_variables : "${name}=${arn}"])
    SECRET_FILES     = join(" ", [for name, arn in var.secret_files : "${name}=${arn}"])
  })

  files = {
    "/etc/cartage/worker.env" = join("", [
      for name, value in local.environment : "${name}=\"${replace(value, "/[\"\\\\]/", "\\$0")}\"\n"
    ])
    "/etc/systemd/system/cartage-worker.service"                = file("${path.module}/../systemd/cartage-worker.service")
    "/etc/systemd/system/cartage-worker.service.d/secrets.conf" = file("${path.module}/files/secrets.conf")
    "/etc/systemd/system/cartage-spot.service"                  = file("${path.module}/files/cartage-spot.service")
    "/usr/local/bin/cartage-boot"                               = file("${path.module}/files/cartage-boot")
    "/usr/local/bin/cartage-spot"                               = file("${path.module}/files/cartage-spot")
    "/usr/local/bin/cartage-with-secrets"                       = file("${path.module}/files/cartage-with-secrets")
  }

  cloud_config = {
    write_files = [
      for name, content in local.files :
      { path = name, content = content, permissions = startswith(name, "/usr/local/bin/") ? "0755" : "0644" }
    ]
    runcmd = [["/usr/local/bin/cartage-boot", "s3://${var.binary.bucket}/${var.binary.key}", var.binary.sha256, data.aws_region.this.region]]
  }
}

resource "aws_security_group" "workers" {
  name_prefix = "${var.name}-"
  description = "cartage workers, which listen on no port"
  vpc_id      = data.aws_subnet.first.vpc_id
  ingress     = []

  dynamic "egress" {
    for_each = toset(concat(var.egress_ports, [tonumber(regex(":(\\d+)/", var.cluster)[0])]))
    content {
      protocol         = "tcp"
      from_port        = egress.value
      to_port          = egress.value
      cidr_blocks      = ["0.0.0.0/0"]
      ipv6_cidr_blocks = ["::/0"]
    }
  }

  lifecycle {
    create_before_destroy = true
  }
}

resource "aws_launch_template" "workers" {
  name_prefix            = "${var.name}-"
  image_id               = data.aws_ssm_parameter.image.insecure_value
  vpc_security_group_ids = [aws_security_group.workers.id]
  user_data              = base64encode("#cloud-config\n${yamlencode(local.cloud_config)}")

  iam_instance_profile {
    arn = aws_iam_instance_profile.worker.arn
  }

  metadata_options {
    http_endpoint               = "enabled"
    http_tokens                 = "required"
    http_put_response_hop_limit = 1
  }

  block_device_mappings {
    device_name = "/dev/xvda"
    ebs {
      volume_type           = "gp3"
      volume_size           = var.disk_gib
      encrypted             = true
      delete_on_termination = true
    }
  }
}

resource "aws_autoscaling_group" "workers" {
  name                    = var.name
  vpc_zone_identifier     = var.subnet_ids
  min_size                = var.min_workers
  max_size                = var.max_workers
  capacity_rebalance      = true
  default_instance_warmup = 120
  # Spot capacity may be short for a while, which is no reason to fail the apply.
  wait_for_capacity_timeout = "0"

  mixed_instances_policy {
    instances_distribution {
      on_demand_base_capacity                  = var.on_demand_workers
      on_demand_percentage_above_base_capacity = 0
      spot_allocation_strategy                 = "price-capacity-optimized"
    }

    launch_template {
      launch_template_specification {
        launch_template_id = aws_launch_template.workers.id
        version            = aws_launch_template.workers.latest_version
      }

      dynamic "override" {
        for_each = var.instance_types
        content {
          instance_type = override.value
        }
      }
    }
  }

  tag {
    key                 = "Name"
    value               = var.name
    propagate_at_launch = true
  }

  # The first thing that an instance does is to fetch the binary.
  depends_on = [aws_iam_role_policy.worker]
}

resource "aws_autoscaling_policy" "cpu" {
  name                   = "cpu"
  autoscaling_group_name = aws_autoscaling_group.workers.name
  policy_type            = "TargetTrackingScaling"

  target_tracking_configuration {
    target_value = var.target_cpu_percent
    predefined_metric_specification {
      predefined_metric_type = "ASGAverageCPUUtilization"
    }
  }
}

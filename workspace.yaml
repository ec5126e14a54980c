load_from:
  - python_module:
      location_name: paddock
      module_name: dagster_project.definitions
      # Pinned, so that a folder named resources or assets elsewhere cannot shadow ours.
      working_directory: .

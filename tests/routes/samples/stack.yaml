heat_template_version: wallaby
parameters:
  size: {type: number, default: 2, constraints: [{range: {min: 1, max: 8}}, {modulo: {step: 1, offset: 0}}]}
  hosts: {type: comma_delimited_list, default: "spare,idle", constraints: [{length: {max: 4}}]}
  word: {type: string, default: fast, constraints: [{allowed_pattern: "[a-z]+"}, {allowed_values: [fast]}]}
  specs: {type: json, default: {"hw:numa_nodes": "1"}}
  public: {type: boolean, default: true}
conditions:
  large: {and: [{not: {equals: [{get_param: size}, 1]}}, {get_param: public}]}
resources:
  flavor:
    type: OS::Nova::Flavor
    properties:
      name: {list_join: ["-", [{get_param: word}, {str_split: [",", "a,b", 1]}]]}
      vcpus: {get_param: size}
      ram: {if: [large, 2048, 1024]}
      extra_specs: {map_merge: [{get_param: specs}, {"hw:cpu_policy": dedicated}]}
  group:
    type: OS::Nova::HostAggregate
    depends_on: flavor
    properties:
      name: {str_replace: {template: the-WORD, params: {WORD: {get_param: word}}}}
      hosts: {repeat: {for_each: {HOST: {get_param: hosts}}, template: HOST}}
outputs:
  flavor: {value: {digest: [sha256, {get_resource: flavor}]}, condition: large}
